"""Encoded rows: what heads train on and protocols score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from trustfuse.core.conditions import Condition
from trustfuse.core.rows import Task


class Matrix(Protocol):
    """(rows, width) float32: a numpy array, or a view of the store where that would not fit.

    Indexing by an array of row numbers reads just those rows, into a numpy array.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class _Selection:
    whole: Matrix
    chosen: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.chosen), self.whole.shape[1]

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.whole[self.chosen[rows]]


@dataclass(frozen=True, eq=False)
class Latents:
    values: Mapping[str, Matrix]
    """For each modality. An absent row's values mean nothing; NaN marks a blank numeric cell."""
    present: Mapping[str, np.ndarray]
    """For each modality, (rows,) booleans."""

    def __len__(self) -> int:
        return len(next(iter(self.present.values())))

    @property
    def widths(self) -> dict[str, int]:
        return {name: values.shape[1] for name, values in self.values.items()}

    def presence(self, modalities: Iterable[str] | None = None) -> np.ndarray:
        """(rows, modalities) booleans; by default for every modality."""
        return np.stack([self.present[name] for name in modalities or self.present], axis=1)

    def take(self, rows: np.ndarray, *, lazy: bool = False) -> "Latents":
        """Those rows: in memory or, if `lazy`, read only when they are asked for."""
        return Latents(
            {name: _Selection(v, rows) if lazy else v[rows] for name, v in self.values.items()},
            {name: present[rows] for name, present in self.present.items()},
        )


@dataclass(frozen=True, eq=False)
class Examples:
    """Latents with their labels; the fields are as in `Rows`."""

    task: Task
    latents: Latents
    targets: np.ndarray
    ids: np.ndarray
    groups: np.ndarray
    slices: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray, *, lazy: bool = False) -> Self:
        return replace(
            self,
            latents=self.latents.take(rows, lazy=lazy),
            targets=self.targets[rows],
            ids=self.ids[rows],
            groups=self.groups[rows],
            slices={name: values[rows] for name, values in self.slices.items()},
        )


@dataclass(frozen=True, eq=False)
class DamagedCopies:
    """A capped sample of each split, with one modality encoded after a corruption."""

    train: Examples
    validation: Examples


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a head may learn from. Test rows are not here."""

    train: Examples
    validation: Examples
    calibration: Examples
    damaged: Mapping[Condition, DamagedCopies] = field(default_factory=dict)
