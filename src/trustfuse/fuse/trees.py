"""Gradient-boosted trees on table columns: LightGBM, with one model for each fold."""

import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax
from torch import Tensor, nn

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch, Shape

TREE_ROWS = 100_000
"""The most rows that trees learn from."""
_MAX_TREES = 2400
"""In one fold's model. A round adds a tree for each class, so many classes take larger steps."""
_ROUNDS, _LEARNING_RATE, _PATIENCE = (10, 400), (0.08, 0.3), 15
_MIN_CATEGORY_ROWS, _MAX_CATEGORIES = 3, 250
_MIN_TRAINING_ROWS = 10
_COLUMNS_IN_A_TREE = 16
_CELLS_WORTH_THREADS = 500_000
_LEAVES = re.compile(r"^num_leaves=(\d+)", re.MULTILINE)


class BoostedTrees(nn.Module):
    """Its logits are the mean of the folds' models', so no further fit on all rows is needed."""

    text: Tensor
    """The models in LightGBM's text format, each compressed by zlib: for each fold, one for each
    question. An empty one has learnt nothing."""
    sizes: Tensor
    """(folds, questions) their lengths in bytes."""
    categories: Tensor
    """(columns, categories) the codes that training saw often enough, filled up with -1."""
    seen: Tensor
    """(folds, questions, answers) whether the model learnt from a row with that answer."""
    log_prior: Tensor
    """(questions, answers). It stands in wherever the trees have nothing to say."""

    def __init__(self, shape: Shape, modalities: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.modalities = shape, tuple(modalities)
        self.register_buffer("text", torch.zeros(0, dtype=torch.uint8))
        self.register_buffer("sizes", torch.zeros(0, 0, dtype=torch.int64))
        self.register_buffer("categories", torch.zeros(0, 0))
        self.register_buffer("seen", torch.zeros(0, 0, 0, dtype=torch.bool))
        self.register_buffer("log_prior", torch.zeros(shape.questions, shape.answers))

    @property
    def is_fitted(self) -> bool:
        return bool(len(self.sizes))

    @property
    def leaves(self) -> int:
        return sum(int(count) for text in self._texts for count in _LEAVES.findall(text))

    @property
    def _texts(self) -> list[str]:
        parts = self.text.cpu().split(self.sizes.flatten().tolist()) if self.is_fitted else ()
        return [zlib.decompress(p.numpy().tobytes()).decode() if len(p) else "" for p in parts]

    def fit(self, batch: Batch, folds: Sequence[Tensor], fewest_rows: int = 1) -> None:
        """Each fold is the `Batch.groups` in it. Too few rows leave it unfitted."""
        answers = batch.targets[..., None] == torch.arange(self.shape.answers).to(batch.targets)
        self.log_prior = (answers.sum(dim=0) + 0.5).log().log_softmax(dim=-1)
        rows = self._present(batch).nonzero()[:, 0]
        if len(rows) < fewest_rows:
            return
        batch, answers = batch.take(rows), answers[rows]
        in_fold = torch.stack([torch.isin(batch.groups, fold) for fold in folds])
        self.seen = torch.stack([answers[~own].any(dim=0) for own in in_fold])
        self.categories = _frequent(self._cells(batch)[1]).to(self.categories.device)
        table, held_out, models = self._table(batch), in_fold.cpu().numpy(), []
        for targets in batch.targets.T.cpu().numpy():
            known = targets != UNKNOWN
            models.append(self._fitted(table[known], targets[known], held_out[:, known]))
        by_fold = list(zip(*models, strict=True))
        self.sizes = self.sizes.new_tensor([list(map(len, fold)) for fold in by_fold])
        text = bytearray(b"".join(model for fold in by_fold for model in fold))
        self.text = torch.as_tensor(np.frombuffer(text, np.uint8), device=self.text.device)

    def forward(self, batch: Batch, folds: Tensor | None = None) -> Tensor:
        """(rows, questions, answers) log probabilities.

        `folds` gives each row the one fold whose model scores it, or a negative number for all.
        """
        if not self.is_fitted:
            return self.log_prior.expand(len(batch), -1, -1)
        table, present = self._table(batch), self._present(batch).cpu().numpy()
        own = np.full(len(batch), -1) if folds is None else folds.cpu().numpy()
        prior, seen = self.log_prior.cpu().numpy(), self.seen.cpu().numpy()
        logits = np.tile(prior, (len(batch), 1, 1))
        for fold, boosters in enumerate(self._boosters):
            rows = np.flatnonzero(present & ((own < 0) | (own == fold)))
            shares = np.where(own[rows] < 0, 1 / len(self._boosters), 1)[:, None]
            for question, booster in enumerate(boosters if len(rows) else ()):
                if booster:
                    evidence = _log_probs(booster, table[rows]) - prior[question]
                    logits[rows, question] += shares * evidence * seen[fold, question]
        return torch.as_tensor(logits, device=batch.rows.device).log_softmax(dim=-1)

    def for_fold(self, fold: int) -> "BoostedTrees":
        """Just the model that has not seen the fold."""
        other = BoostedTrees(self.shape, self.modalities)
        other.log_prior, other.categories = self.log_prior, self.categories
        if self.is_fitted:
            other.text = self.text.split(self.sizes.sum(dim=1).tolist())[fold]
            other.sizes, other.seen = self.sizes[fold : fold + 1], self.seen[fold : fold + 1]
        return other

    @cached_property
    def _boosters(self) -> list[list[Any]]:
        from lightgbm import Booster

        boosters = [Booster(model_str=text) if text else None for text in self._texts]
        count = self.shape.questions
        return [boosters[start : start + count] for start in range(0, len(boosters), count)]

    def _present(self, batch: Batch) -> Tensor:
        return batch.present[:, self.modalities].any(dim=1)

    def _cells(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and the category codes, with NaN for a blank or an absent modality."""
        numbers, codes = [], []
        for m in self.modalities:
            values = torch.where(batch.present[:, [m]], batch.raw[m], torch.nan).cpu().numpy()
            # A table with codes starts with as many numbers; its other features repeat these.
            count = self.shape.layout(m).extra if self.shape.layout(m).kind == "numeric" else 0
            numbers.append(values[:, : count or self.shape.widths[m]])
            codes.append(values[:, values.shape[1] - count :])
        return np.hstack(numbers), np.hstack(codes)

    def _table(self, batch: Batch) -> np.ndarray:
        """The categories come last, numbered from 1. A rare or a new one is 0."""
        numbers, codes = self._cells(batch)
        for column, known in zip(codes.T, self.categories.cpu().numpy(), strict=True):
            ranks = pd.Index(known[known >= 0]).get_indexer(pd.Index(column)) + 1
            column[:] = np.where(np.isnan(column), np.nan, ranks)
        return np.hstack([numbers, codes])

    def _fitted(self, table: np.ndarray, answers: np.ndarray, held_out: np.ndarray) -> list[bytes]:
        """Each fold's model. All stop at the round that is best over all folds."""
        import lightgbm

        used = np.flatnonzero(held_out.any(axis=1))
        if len(np.unique(answers)) < 2 or (~held_out).sum(axis=1).min() < _MIN_TRAINING_ROWS:
            return [b""] * len(held_out)
        count, outputs = self.shape.answers, self.shape.questions
        rounds = int(np.clip(_MAX_TREES // (outputs * count if count > 2 else outputs), *_ROUNDS))
        objective = {"objective": "multiclass", "num_class": count} if count > 2 else {}
        settings = {"objective": "binary"} | objective | _settings(table, rounds)
        categorical = list(range(table.shape[1]))[table.shape[1] - len(self.categories) :]
        found = lightgbm.cv(
            settings,
            lightgbm.Dataset(table, answers, categorical_feature=categorical, params=settings),
            rounds,
            [(np.flatnonzero(~own), np.flatnonzero(own)) for own in held_out[used]],
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            return_cvbooster=True,
        )["cvbooster"]
        assert isinstance(found, lightgbm.CVBooster)
        # The settings at a model's end name the number of threads, which differs by machine.
        whole = (booster.model_to_string() for booster in found.boosters)
        texts = [zlib.compress(text.partition("\nparameters:")[0].encode(), 1) for text in whole]
        # A fold without rows has been seen by no model, so any serves.
        by_fold = dict(zip(used.tolist(), texts, strict=True))
        return [by_fold.get(fold, texts[0]) for fold in range(len(held_out))]


def _settings(table: np.ndarray, rounds: int) -> dict[str, Any]:
    """Small, well-regularised trees for few rows, and larger ones for many."""
    rows, columns = table.shape
    filled = max(int((np.fmax.reduce(table) > np.fmin.reduce(table)).sum()), 1)
    return {
        "learning_rate": float(np.clip(_LEARNING_RATE[0] * _ROUNDS[1] / rounds, *_LEARNING_RATE)),
        "num_leaves": int(np.clip(rows**0.5 / 4, 10, 63)),
        "min_data_in_leaf": int(np.clip(rows // 120, 3, 20)),
        "min_data_per_group": int(np.clip(rows // 60, 5, 50)),
        "lambda_l2": 3.0,
        "min_data_in_bin": 1,
        "max_bin": 63 if rows < 5000 and columns > _COLUMNS_IN_A_TREE else 255,
        "feature_fraction": min(max(_COLUMNS_IN_A_TREE / filled, 0.1), 0.8),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": _threads(table),
        "verbosity": -1,
    }


def _threads(table: np.ndarray) -> int:
    return torch.get_num_threads() if table.size > _CELLS_WORTH_THREADS else 1


def _log_probs(booster: Any, table: np.ndarray) -> np.ndarray:
    """Of two answers, LightGBM gives just the second one's logit."""
    scores = booster.predict(table, raw_score=True, num_threads=torch.get_num_threads())
    return log_softmax(np.c_[0 * scores, scores] if scores.ndim == 1 else scores, axis=1)


def _frequent(codes: np.ndarray) -> Tensor:
    known = np.full((codes.shape[1], _MAX_CATEGORIES), -1, np.float32)
    for own, column in zip(known, codes.T, strict=True):
        counts = pd.Series(column).value_counts().sort_index().nlargest(_MAX_CATEGORIES)
        frequent = counts.index[counts >= _MIN_CATEGORY_ROWS]
        own[: len(frequent)] = frequent
    return torch.from_numpy(known[:, (known >= 0).any(axis=0)])


def table_modalities(shape: Shape) -> list[int]:
    return [m for m in range(len(shape.modalities)) if not shape.is_embedding(m)]


def random_folds(batch: Batch, count: int) -> list[Tensor]:
    """The batch's groups, dealt into so many folds."""
    groups = batch.groups.unique()
    return list(groups[torch.randperm(len(groups)).to(groups.device)].tensor_split(count))
