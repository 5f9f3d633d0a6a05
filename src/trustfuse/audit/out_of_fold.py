"""What `trust` says of each row when it has not been trained on the row's group."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.conditions import Condition
from trustfuse.core.errors import UserError
from trustfuse.core.latents import DamagedCopies, Examples, TrainingData
from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method

_VALIDATION_EVERY = 10
_FEWEST_GROUPS = 20


class TooFewGroupsError(UserError):
    pass


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    probs: np.ndarray
    """(rows, classes)."""
    given: np.ndarray
    """(rows,) the class of the row's label; of several, the one that is most in doubt."""
    alone: np.ndarray
    """(rows, modalities) each modality's own probability for that class."""
    mismatch: np.ndarray
    """(rows,) a log likelihood ratio."""
    odd: np.ndarray
    """(rows, modalities); zeros with fewer than three."""
    damage: np.ndarray
    """(rows, modalities) in deviations."""
    trust: np.ndarray
    """(rows, modalities) shares in the verdict."""


def out_of_fold(
    rows: Examples,
    damaged: Mapping[Condition, Examples],
    settings: TrainSettings,
    folds: int,
    suspect: np.ndarray,
) -> OutOfFoldPredictions:
    """Rows that are `suspect` are judged but not learnt from, unless too few others remain."""
    labelled = predictions.labelled(rows.targets)
    if (count := len(np.unique(rows.groups[labelled]))) < _FEWEST_GROUPS:
        raise TooFewGroupsError(
            f"An audit needs labelled rows in at least {_FEWEST_GROUPS} groups (a row without a "
            f"group is one), and there are {count}. Add rows, or use a finer `data.group`."
        )
    rng = np.random.default_rng(0)
    if len(np.unique(rows.groups[labelled & ~suspect])) < _FEWEST_GROUPS:
        suspect = np.zeros_like(suspect)
    taught = np.unique(rows.groups[labelled & ~suspect])
    # Those come first, so that every fold and its validation rows get some.
    groups = np.concatenate([rng.permutation(taught), np.setdiff1d(rows.groups, taught)])
    settings = settings.model_copy(update={"seeds": settings.seeds[:1], "class_weights": None})
    parts, places = [], []
    for fold in range(folds):
        others = np.delete(groups, np.s_[fold::folds])
        validation = others[::_VALIDATION_EVERY]
        sides = np.setdiff1d(others, validation), validation
        copies = {
            condition: DamagedCopies(*(_within(own, side) for side in sides))
            for condition, own in damaged.items()
        }
        train, held_out = (_within(rows, side, ~suspect) for side in sides)
        data = TrainingData(train, held_out, rows.take(np.arange(0)), copies)
        (model,) = train_method("trust", None, data, settings)
        unseen = _within(rows, groups[fold::folds])
        said, names = model.predict(unseen.latents), list(rows.latents.values)
        given = _given(said.probs, unseen.targets)
        alone = [said.details[f"probs:{name}"][np.arange(len(given)), given] for name in names]
        odd, damage = (
            np.stack([said.details.get(f"{key}:{n}", 0 * said.risk) for n in names], axis=1)
            for key in ("odd", "damage")
        )
        alone_each, trust = (np.stack(v, axis=1) for v in (alone, [said.trust[n] for n in names]))
        parts.append((said.probs, given, alone_each, said.mismatch, odd, damage, trust))
        places.append(np.flatnonzero(np.isin(rows.groups, groups[fold::folds])))
    order = np.concatenate(places).argsort()
    return OutOfFoldPredictions(
        *(np.concatenate(column)[order] for column in zip(*parts, strict=True))
    )


def _given(probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if targets.ndim == 1:
        return targets.clip(min=0)
    return np.where(targets == UNKNOWN, -1, np.abs(targets - probs)).argmax(axis=1)


def _within(rows: Examples, groups: np.ndarray, usable: np.ndarray | bool = True) -> Examples:
    return rows.take(np.flatnonzero(np.isin(rows.groups, groups) & usable), lazy=True)
