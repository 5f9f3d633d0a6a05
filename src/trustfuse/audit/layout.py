"""What a modality's features stand for, as far as the audit must know."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trustfuse.core.latents import Latents
from trustfuse.core.samples import Kind
from trustfuse.fuse.scaling import blocks


@dataclass(frozen=True)
class Layout:
    kind: Kind = "features"
    columns: tuple[str, ...] = ()
    """Of a table. Its features are each column's number (NaN if blank, 0 for a category), then as
    many marks of a blank, then the row's hashed categories."""
    dates: Mapping[str, np.datetime64] = field(default_factory=dict)
    """The columns that count days, and the day that each counts from."""
    channels: tuple[str, ...] = ()
    """Of a series. Each has an equal stretch of the features, in this order."""


def leading_features(latents: Latents, modality: str, count: int) -> np.ndarray:
    """(rows, count) in memory, with NaN where the row lacks the modality."""
    matrix = latents.values[modality]
    parts = [matrix[rows][:, :count].copy() for rows in blocks(np.arange(len(latents)))]
    return np.where(latents.present[modality][:, None], np.concatenate(parts), np.nan)
