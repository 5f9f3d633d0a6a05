"""The odds that each input is damaged, and which of its columns or channels shows it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trustfuse.audit.layout import Layout, leading_features
from trustfuse.audit.outliers import code_cells, mistake_odds
from trustfuse.audit.prevalence import damage_log_odds
from trustfuse.core.latents import Examples, FeatureLayout

_TABLE_SHAPE, _ENCODED_SHAPE = 1.0, 0.05
"""The tail shapes to expect of clean damage scores: a table's skewed columns give a long tail."""
_PLAIN = ("numeric", "features")
_NARROW = 32
_MAX_MODE_SHARE, _MAX_NARROW_MODE_SHARE = 0.9, 0.5
"""Where more rows share a column's value, its other values stand out though nothing is wrong."""
_NAMED_ODDS, _MIN_ODDS = 1e-3, 1e-12
_SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class ModalityDamage:
    """A table's cells are each judged by their column, and any other input by its damage score."""

    rows: Examples
    name: str
    layout: Layout

    @cached_property
    def cell_odds(self) -> np.ndarray:
        """(rows, columns). An input that is no table has no columns."""
        if not self._is_table:
            return np.zeros((len(self.rows), 0))
        latents, dates = self.rows.latents, self.layout.dates
        names = self.layout.columns or ("",) * latents.widths[self.name]
        values = leading_features(latents, self.name, len(names))
        classes = np.unique(self.rows.targets, axis=0, return_inverse=True)[1].ravel()
        each = zip(names, values.T, strict=True)
        return np.column_stack([mistake_odds(v, classes, len(names), n in dates) for n, v in each])

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        """Given each row's damage score, out of fold."""
        present = self.rows.latents.present[self.name]
        found = np.log(self.cell_odds.sum(axis=1) + _MIN_ODDS)
        if present.any() and not (self._is_table and self._has_rare_values):
            has_columns = self._is_table or self.layout.kind == "series"
            shape = _TABLE_SHAPE if has_columns else _ENCODED_SHAPE
            found[present] = np.logaddexp(found[present], damage_log_odds(scores[present], shape))
        return np.where(present, found, -np.inf)

    def detail(self, row: int) -> str:
        """It names the cell that is likeliest a mistake, or else the most unusual feature."""
        layout, said = self.layout, f"{self.name} looks damaged"
        if not (self._is_table or layout.channels):
            return said
        values = self.rows.latents.values[self.name][np.array([row])][0]
        odds, (median, spread) = self.cell_odds[row], self._usual
        distances = np.nan_to_num(np.abs(values - median) / spread)
        if layout.channels:
            worst = np.log1p(distances).reshape(len(layout.channels), -1).sum(axis=1).argmax()
            return f"{said}, most in channel {layout.channels[worst]}"
        k = (odds if odds.max() >= _NAMED_ODDS else distances[: len(odds)]).argmax()
        if not layout.columns:
            return f"{said}: feature {k} is {values[k]:g}"
        column = layout.columns[k]
        if column in layout.dates:
            return f"{said}: {column} is {layout.dates[column] + int(np.floor(values[k]))}"
        return f"{said}: {column} is {values[k]:.7g}"

    @property
    def _is_table(self) -> bool:
        is_narrow = not FeatureLayout().is_embedding(self.rows.latents.widths[self.name])
        return bool(self.layout.columns) or (self.layout.kind in _PLAIN and is_narrow)

    @cached_property
    def _sample(self) -> np.ndarray:
        present = np.flatnonzero(self.rows.latents.present[self.name])
        chosen = present[:: len(present) // _SAMPLE_ROWS + 1]
        return np.nan_to_num(self.rows.latents.values[self.name][chosen])

    @cached_property
    def _usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's median and spread."""
        low, median, high = np.quantile(self._sample, [0.1, 0.5, 0.9], axis=0)
        return median, high - low + self._sample.std(axis=0) / 10 + _MIN_ODDS

    @cached_property
    def _has_rare_values(self) -> bool:
        """Whether rare categories, codes, blanks or counts would have the highest damage scores."""
        if any(code_cells(column).any() for column in self._sample.T):
            return True
        shares = (self._sample == self._usual[0]).mean(axis=0)
        shares = shares[shares < 1]
        limit = _MAX_NARROW_MODE_SHARE if len(shares) < _NARROW else _MAX_MODE_SHARE
        return bool((shares > limit).any())
