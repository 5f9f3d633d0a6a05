"""From raw rows to decisions: what `trustfuse predict` and the Python API both run."""

import os
import pickle
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from trustfuse.core import predictions
from trustfuse.core.errors import MixedWidthsError, UserError
from trustfuse.core.latents import Latents
from trustfuse.core.progress import progress_bar
from trustfuse.core.samples import Sample
from trustfuse.core.sampling import one_per_group
from trustfuse.data.labels import targets_of
from trustfuse.data.new_rows import new_samples
from trustfuse.data.tables.arrow import is_frame
from trustfuse.extract.runtime.batches import Item, TaskResult
from trustfuse.extract.runtime.worker import Worker
from trustfuse.fuse.decisions import drift
from trustfuse.inference.export import export
from trustfuse.inference.loading import LoadedModel, make_importable
from trustfuse.inference.output import RowProblems, prediction_table
from trustfuse.inference.summary import Summary

Row = Mapping[str, Any]
NewRows: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Row | Sequence[Row]

_BLOCK_ROWS = 4096


class Predictor:
    """A trained head with its encoders, which are loaded at their first use and then kept."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._model = loaded, loaded.model
        self._training_roots = loaded.training_roots()
        self._workers: dict[str, Worker] = {}
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """The encoders are left out, and load again. A user's code must be on the path first."""
        return _unpickled, (self._loaded.own_code, pickle.dumps(self._loaded))

    @property
    def method(self) -> str:
        return self._model.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.task.classes

    def predict(
        self,
        rows: NewRows,
        *,
        media_roots: Mapping[str, str | os.PathLike[str]] | None = None,
        progress: bool = False,
    ) -> pd.DataFrame:
        """One row of decisions for each of `rows`, in their order.

        `rows` is a table's path, a data frame, one row as a dict by column, or a list of those. A
        cell may hold a path, a file's bytes, a Pillow image, an array or a text; None is absent.
        The result's `attrs` hold the `summary` to show and the signs of `drift`, if any.
        """
        if isinstance(rows, Mapping | list | tuple):
            rows = pd.DataFrame([rows] if isinstance(rows, Mapping) else rows, dtype=object)
        elif not (isinstance(rows, str | os.PathLike) or is_frame(rows)):
            raise UserError(
                f"Give a path, a DataFrame, a dict or a list of dicts, not {type(rows)}."
            )
        roots = {name: os.fspath(root) for name, root in (media_roots or {}).items()}
        samples = new_samples(self._loaded.schema, rows, self.classes, roots, self._training_roots)
        summary, tables = Summary(self._model), []
        watched = _independent(samples.rows)
        inputs = sum(bool(parts) for row in samples.rows for parts in row.inputs.values())
        with progress_bar("predict", inputs) if progress else nullcontext() as bar:
            for start in range(0, len(samples.rows), _BLOCK_ROWS):
                block = slice(start, start + _BLOCK_ROWS)
                problems = RowProblems()
                for row in samples.problems.keys() & range(start, block.stop):
                    problems.cells[row - start] = samples.problems[row]
                own = samples.rows[block]
                tables.append(self._decide(own, problems, watched[block], summary, bar))
        table = pd.concat(tables, ignore_index=True) if tables[1:] else tables[0]
        if isinstance(rows, pd.DataFrame):
            table.index = rows.index
        signs = summary.drift()
        table.attrs = {
            "summary": "\n".join([*samples.notes, *summary.lines(signs)]),
            "drift": signs,
        }
        return table

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a new folder that `load` and `trustfuse predict --model` can use anywhere."""
        export(self._loaded, Path(folder))

    def _decide(
        self,
        rows: Sequence[Sample],
        problems: RowProblems,
        watched: np.ndarray,
        summary: Summary,
        bar: Any,
    ) -> pd.DataFrame:
        latents = self._encode(rows, problems, bar)
        decisions = self._model.decide(latents)
        targets = targets_of(rows, self._model.task)
        named = np.array([bool(row.labels) for row in rows])
        summary.add(decisions, problems, targets, named | predictions.labelled(targets))
        summary.sample.append(latents.take(np.flatnonzero(watched & decisions.present.any(axis=1))))
        return prediction_table(self._model, decisions, [row.id for row in rows], problems)

    def _encode(self, rows: Sequence[Sample], problems: RowProblems, bar: Any) -> Latents:
        """Nothing is cached, so an input is known by its row's number and not by a digest."""
        values, present = {}, {}
        for name, width in self._model.widths.items():
            values[name] = np.zeros((len(rows), width), np.float32)
            present[name] = np.zeros(len(rows), bool)
            items = [Item(b"%d" % n, row.inputs[name]) for n, row in enumerate(rows)]
            items = [item for item in items if item.sources]
            for result in self._results(name, items, bar):
                failed = dict(result.unreadable)
                for numbers, encoded in result.rows.values():
                    if encoded.shape[1] == width:
                        values[name][numbers.astype(int)] = encoded
                        present[name][numbers.astype(int)] = True
                    else:
                        why = f"it has {encoded.shape[1]} features, and training had {width}"
                        failed |= dict.fromkeys(numbers.tolist(), why)
                for number, why in failed.items():
                    problems.unreadable.setdefault(int(number), {})[name] = why
        return Latents(values, present)

    def _results(self, modality: str, items: Sequence[Item], bar: Any) -> list[TaskResult]:
        results = []
        try:
            for result in self._worker(modality).run_all(items) if items else ():
                results.append(result)
                if bar is not None:
                    bar.update(sum(len(numbers) for numbers, _ in result.rows.values()))
        except MixedWidthsError as error:
            if len(items) == 1:
                return [TaskResult(exact=True, unreadable={items[0].digest: str(error)})]
            # One input with other channels must not stop the rest.
            return [found for item in items for found in self._results(modality, [item], None)]
        return results

    def _worker(self, modality: str) -> Worker:
        with self._loading:
            if modality not in self._workers:
                spec, folder = self._loaded.encoder(modality)
                self._workers[modality] = Worker(spec, folder, self._loaded.inputs.exact)
            return self._workers[modality]


def load(
    folder: str | os.PathLike[str] = ".",
    method: str | None = None,
    *,
    trust_code: bool | Collection[str] = False,
) -> Predictor:
    """A trained project's head, or an export.

    By default `method` is `trust` if that is trained, and else the best on validation rows. A head
    or an encoder of your own is imported only if `trust_code` is true or lists it.
    """
    return Predictor(LoadedModel.find(Path(folder), method, trust_code))


def _unpickled(code_root: Path | None, loaded: bytes) -> Predictor:
    make_importable(code_root)
    return Predictor(pickle.loads(loaded))


def _independent(rows: Sequence[Sample]) -> np.ndarray:
    """A mask of one row from each group, up to as many as a test for drift reads."""
    first: dict[str, int] = {}
    groups = [first.setdefault(row.group, n) if row.group else n for n, row in enumerate(rows)]
    mask = np.zeros(len(rows), bool)
    mask[one_per_group(np.array(groups), drift.MOST_ROWS)] = True
    return mask
