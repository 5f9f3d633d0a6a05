"""A scikit-learn classifier on arrays of features. It needs no project."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.predictions import labelled, predicted
from trustfuse.core.rows import UNKNOWN, Task
from trustfuse.data.labels import members
from trustfuse.data.splits.drawing import in_proportion, units_for_train
from trustfuse.fuse.heads.registry import HEAD_KEY
from trustfuse.fuse.saved import load_models, read_manifest, save_models
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.inference.loading import DEFAULT_HEAD, allow_own_code
from trustfuse.inference.output import prediction_table

Features = Mapping[str, ArrayLike]
"""For each modality, (rows, width) numbers. A row that is all NaN lacks that modality."""


class Classifier(ClassifierMixin, BaseEstimator):
    """Any head, with its decisions.

    `method` is a head's name or a `module.Class`, and `options` are its own. `settings` holds what
    `train:` does in params.yaml, such as `max_error`. `fit` keeps the share `held_out` of its rows
    for validation and calibration.
    """

    def __init__(
        self,
        method: str = DEFAULT_HEAD,
        *,
        options: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        held_out: float = 0.3,
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.options = options
        self.settings = settings
        self.held_out = held_out
        self.random_state = random_state

    def fit(self, X: Features, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`y` is one label a row, or (rows, labels) zeros and ones. A group is never split."""
        if not 0 < self.held_out < 1:
            raise UserError(f"held_out is a share between 0 and 1, not {self.held_out}.")
        classes, task, targets = encode_labels(y)
        data = split(task, latents_of(X), targets, groups, self.held_out, self.random_state)
        run = self.method.rpartition(".")[2]
        options = {**(self.options or {}), HEAD_KEY: self.method}
        try:
            given = {**(self.settings or {}), "seeds": [self.random_state]}
            (self.model_,) = train_method(run, options, data, TrainSettings.parse(given, "train"))
        except UserError as error:
            message = str(error).replace("params.yaml: ", "").replace(f"methods.{run}", "options")
            raise UserError(re.sub(r"^train\b", "settings", message)) from None
        self.classes_ = classes
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        latents = self._latents(X)
        return self.model_.predict(latents).probs

    def predict(self, X: Features) -> np.ndarray:
        found = predicted(self.predict_proba(X), self.model_.task.multilabel)
        return found.astype(np.int8) if found.ndim == 2 else self.classes_[found]

    def decide(self, X: Features) -> pd.DataFrame:
        """The columns that `trustfuse predict` writes. `id` is the row's position."""
        latents = self._latents(X)
        return prediction_table(self.model_, self.model_.decide(latents), range(len(latents)), {})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As safetensors and JSON. Nothing is pickled."""
        check_is_fitted(self)
        origin = {"classifier": self.get_params(), "classes": self.classes_.tolist()}
        save_models(Path(folder), [self.model_], {}, origin)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, trust_code: bool | Collection[str] = False
    ) -> Self:
        """A head of your own is imported only if `trust_code` is true or lists it."""
        manifest = read_manifest(Path(folder))
        if "classifier" not in manifest["origin"]:
            raise UserError(f"{folder} holds a head for raw inputs. Use trustfuse.load.")
        allow_own_code(manifest, trust_code)
        loaded = cls(**manifest["origin"]["classifier"])
        (loaded.model_,) = load_models(Path(folder))
        loaded.classes_ = np.array(manifest["origin"]["classes"])
        return loaded

    def _latents(self, X: Features) -> Latents:
        check_is_fitted(self)
        return latents_of(X, self.model_.widths)


def latents_of(features: Features, widths: Mapping[str, int] | None = None) -> Latents:
    """With a trained head's `widths`, a modality that is left out is absent from every row."""
    if not isinstance(features, Mapping) or not features:
        raise UserError("Give the features as a dict of arrays, such as {'image': a, 'text': b}.")
    values = {}
    for name, given in features.items():
        if widths is not None and name not in widths:
            raise UserError(f"There is no modality '{name}'. {suggestion(str(name), widths)}")
        try:
            array = np.asarray(given, np.float32)
        except (ValueError, TypeError) as error:
            raise UserError(f"'{name}' must be an array of numbers ({error}).") from None
        if not isinstance(name, str) or array.ndim not in (1, 2) or not array.size:
            raise UserError(
                f"Name each modality by a string, and give it as (rows, width): {name!r} has the "
                f"shape {array.shape}."
            )
        if np.isinf(array).any():
            raise UserError(f"'{name}' holds infinite values. Use NaN for what is missing.")
        values[name] = array.reshape(len(array), -1)
    lengths = {name: len(array) for name, array in values.items()}
    if len(set(lengths.values())) > 1:
        raise UserError(f"The modalities differ in their numbers of rows: {lengths}.")
    for name, width in (widths or {}).items():
        values.setdefault(name, np.broadcast_to(np.float32("nan"), (max(lengths.values()), width)))
    present = {name: ~np.all(np.isnan(array), axis=1) for name, array in values.items()}
    return Latents(values, present)


def encode_labels(y: ArrayLike) -> tuple[np.ndarray, Task, np.ndarray]:
    """The classes as they were given, the task, and the targets. None or NaN is no label."""
    labels = np.asarray(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] > 1:
        flags = np.where(pd.isna(labels), UNKNOWN, labels)
        if not np.isin(flags, (0, 1, UNKNOWN)).all():
            raise UserError("A two-dimensional y must hold 1, 0, and -1 or NaN for unknown.")
        classes = np.array(list(getattr(y, "columns", range(labels.shape[1]))))
        return classes, Task(tuple(map(str, classes)), multilabel=True), flags.astype(np.int8)
    targets, found = pd.factorize(labels.ravel(), sort=True)
    classes = np.array(found.tolist())
    if len(classes) < 2 or (classes.dtype.kind == "f" and (classes % 1).any()):
        raise UserError("y must hold at least two classes, as names or whole numbers.")
    return classes, Task(tuple(map(str, classes))), targets.astype(np.int64)


def split(
    task: Task, latents: Latents, targets: np.ndarray, groups: Any, held_out: float, seed: int
) -> TrainingData:
    """Half of `held_out` for validation and half for calibration, with no group on two sides."""
    numbers = np.arange(len(latents))
    units = numbers if groups is None else pd.factorize(np.asarray(groups).ravel())[0]
    if not len(targets) == len(units) == len(latents):
        raise UserError(f"The features have {len(latents):,} rows, and so must y and groups.")
    # A row with no group is a group of its own.
    units = np.unique(np.where(units < 0, len(units) + numbers, units), return_inverse=True)[1]
    sizes = np.bincount(units)
    drawn = np.random.default_rng(seed).random(len(sizes))
    sides = in_proportion(drawn, sizes, np.array([1 - held_out, held_out / 2, held_out / 2]))
    rows, classes = members(targets)
    lacking = ~np.isin(classes, classes[sides[units[rows]] == 0])
    sides[units_for_train(sides, drawn, units[rows[lacking]], classes[lacking])] = 0
    usable = np.any(list(latents.present.values()), axis=0)
    usable &= labelled(targets)
    whole = Examples(task, latents, targets, numbers.astype(str), units)
    train, validation, calibration = (
        whole.take(np.flatnonzero(usable & (sides[units] == side))) for side in range(3)
    )
    if not (len(train) and len(validation) and len(calibration)):
        raise UserError(
            f"{usable.sum():,} usable rows in {len(sizes):,} groups are too few to hold some out "
            "for validation and calibration. Add rows, or check the groups."
        )
    return TrainingData(train, validation, calibration)
