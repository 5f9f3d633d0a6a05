"""A run's predictions for rows that it had not learnt from. Reading them needs no torch.

They lie beside the run's models, and are no part of an export.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from trustfuse.core.errors import UserError
from trustfuse.core.files import replacing
from trustfuse.core.latents import Examples
from trustfuse.core.predictions import Prediction

HELD_OUT_FILE = "held_out.safetensors"


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The first seed's predictions: out of fold, or else for the validation rows.

    All runs of a project hold the same labelled rows in the same order, so they can be paired.
    """

    probs: np.ndarray
    """(rows, classes). This and the next two are as in `Prediction`."""
    risk: np.ndarray
    mismatch: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    repeats: np.ndarray
    """(rows,) how often a row counts in a score: once, unless there are class weights."""
    present: np.ndarray
    """(rows, the data's modalities) booleans."""

    @classmethod
    def of(cls, rows: Examples, found: Prediction) -> "HeldOutScores":
        present = rows.latents.presence()
        once = np.ones(len(rows), int)
        return cls(
            found.probs, found.risk, found.mismatch, rows.targets, rows.groups, once, present
        )

    @classmethod
    def join(cls, parts: Sequence["HeldOutScores"]) -> "HeldOutScores":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def take(self, rows: np.ndarray) -> "HeldOutScores":
        return HeldOutScores(**{name: values[rows] for name, values in vars(self).items()})

    def weighted(self) -> "HeldOutScores":
        """Each row as often as it counts."""
        rows = np.repeat(np.arange(len(self.repeats)), self.repeats)
        return HeldOutScores(**vars(self.take(rows)) | {"repeats": np.ones_like(rows)})


def write_held_out(folder: Path, scores: Mapping[str, HeldOutScores]) -> None:
    arrays = {
        f"{model}/{name}": np.ascontiguousarray(values)
        for model, own in scores.items()
        for name, values in vars(own).items()
    }
    with replacing(folder / HELD_OUT_FILE) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays))


def read_held_out(folder: Path) -> dict[str, HeldOutScores]:
    """By the model's name: the run's own, or `only-<modality>` for each of the references.

    Empty for a run that an earlier version trained.
    """
    path = folder / HELD_OUT_FILE
    if not path.exists():
        return {}
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except SafetensorError:
        raise UserError(
            f"{path} is damaged. Run `dvc checkout --force fuse/{folder.name}`."
        ) from None
    fields: dict[str, dict[str, np.ndarray]] = {}
    for key, values in arrays.items():
        model, _, name = key.rpartition("/")
        fields.setdefault(model, {})[name] = values
    return {model: HeldOutScores(**fields[model]) for model in sorted(fields)}
