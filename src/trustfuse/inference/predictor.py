"""From raw rows to decisions: what `trustfuse predict` and the Python API both run."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from trustfuse.core import predictions
from trustfuse.core.errors import UserError
from trustfuse.core.latents import Latents
from trustfuse.core.progress import progress_bar
from trustfuse.core.samples import Sample
from trustfuse.core.sampling import one_per_group
from trustfuse.data.labels import targets_of
from trustfuse.data.new_rows import new_samples
from trustfuse.extract.runtime.batches import Item
from trustfuse.extract.runtime.worker import Worker
from trustfuse.fuse.decisions import drift
from trustfuse.inference.export import export
from trustfuse.inference.loading import LoadedModel
from trustfuse.inference.output import Unreadable, prediction_table
from trustfuse.inference.summary import Summary

Row = Mapping[str, Any]
NewRows: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Row | Sequence[Row]

_BLOCK_ROWS = 4096


class Predictor:
    """A trained head with its encoders, which are loaded at their first use and then kept."""

    def __init__(self, trained: LoadedModel) -> None:
        self._trained, self._model, self._section = trained, trained.model, trained.section()
        self._workers: dict[str, Worker] = {}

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

        `rows` is a table's path, a DataFrame, one row as a dict by column, or a list of those. A
        cell may hold a path, a file's bytes, a Pillow image, an array or a text; None is absent.
        The result's `attrs` hold the `summary` to show and the signs of `drift`, if any.
        """
        if isinstance(rows, Mapping | list | tuple):
            rows = pd.DataFrame([rows] if isinstance(rows, Mapping) else rows, dtype=object)
        elif not isinstance(rows, str | os.PathLike | pd.DataFrame):
            raise UserError(
                f"Give a path, a DataFrame, a dict or a list of dicts, not {type(rows)}."
            )
        roots = {name: os.fspath(root) for name, root in (media_roots or {}).items()}
        samples = new_samples(self._section, rows, self._trained.root, self.classes, roots=roots)
        summary, tables = Summary(self._model), []
        watched = _independent(samples.rows)
        inputs = sum(bool(parts) for row in samples.rows for parts in row.inputs.values())
        with progress_bar("predict", inputs) if progress else nullcontext() as bar:
            for start in range(0, len(samples.rows), _BLOCK_ROWS):
                block = slice(start, start + _BLOCK_ROWS)
                tables.append(self._answer(samples.rows[block], watched[block], summary, bar))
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
        export(self._trained, Path(folder))

    def _answer(
        self, rows: Sequence[Sample], watched: np.ndarray, summary: Summary, bar: Any
    ) -> pd.DataFrame:
        latents, unreadable = self._encode(rows, bar)
        verdicts = self._model.decide(latents)
        task = self._model.task
        targets = targets_of(rows, task)
        named = np.array([bool(row.labels) for row in rows])
        summary.add(verdicts, unreadable, targets, named | predictions.labelled(targets))
        summary.sample.append(latents.take(np.flatnonzero(watched & verdicts.present.any(axis=1))))
        return prediction_table(self._model, verdicts, [row.id for row in rows], unreadable)

    def _encode(self, rows: Sequence[Sample], bar: Any) -> tuple[Latents, Unreadable]:
        """Nothing is cached, so an input is known by its row's number and not by a digest."""
        values, present = {}, {}
        unreadable: dict[int, dict[str, str]] = {}
        for name, width in self._model.widths.items():
            values[name] = np.zeros((len(rows), width), np.float32)
            present[name] = np.zeros(len(rows), bool)
            items = [Item(b"%d" % n, row.inputs[name]) for n, row in enumerate(rows)]
            items = [item for item in items if item.sources]
            for outcome in self._worker(name).run_all(items) if items else ():
                for numbers, encoded in outcome.rows.values():
                    self._model.require_width(name, encoded.shape[1])
                    values[name][numbers.astype(int)] = encoded
                    present[name][numbers.astype(int)] = True
                    if bar is not None:
                        bar.update(len(numbers))
                for number, why in outcome.unreadable.items():
                    unreadable.setdefault(int(number), {})[name] = why
        return Latents(values, present), unreadable

    def _worker(self, modality: str) -> Worker:
        if modality not in self._workers:
            choice, folder = self._trained.encoder(modality)
            self._workers[modality] = Worker(choice, folder, self._trained.origin["exact"])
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


def _independent(rows: Sequence[Sample]) -> np.ndarray:
    """A mask of one row from each group, up to as many as a test for drift reads."""
    first: dict[str, int] = {}
    groups = [first.setdefault(row.group, n) if row.group else n for n, row in enumerate(rows)]
    mask = np.zeros(len(rows), bool)
    mask[one_per_group(np.array(groups), drift.MOST_ROWS)] = True
    return mask
