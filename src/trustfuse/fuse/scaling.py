"""From stored latents to the finite, scaled tensors that heads read."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.core.latents import Latents
from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch, Shape

Scaling = Literal["standard", "none"]

LENGTH = 8.0
"""The root mean square length of a scaled row. One learning rate then suits every width."""

BLOCK_ROWS = 4096
FEWEST_NONZERO, _ROWS_TO_TELL_RARE = 3, 40
_LARGEST_VALUE = 1e4


class ColumnScaler(nn.Module):
    """Centres and scales one modality. A blank cell takes its column's mean."""

    mean: Tensor
    factor: Tensor
    origin: Tensor
    seen: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("factor", torch.ones(width))
        self.register_buffer("origin", torch.zeros(width))
        self.register_buffer("seen", torch.tensor(False))

    def fit(self, latents: Latents, modality: str, scaling: Scaling, embedding_width: int) -> None:
        """`embedding_width` is that of the usual features, or zero if they are no embedding."""
        mean, variance, nonzero = (each[: len(self.mean)] for each in _moments(latents, modality))
        # What a head learns of a column that only a row or two have is those rows' own values.
        fewest = FEWEST_NONZERO if len(latents) >= _ROWS_TO_TELL_RARE else 1
        mean, variance = mean * (nonzero >= fewest), variance * (nonzero >= fewest)
        self.mean = mean.float()
        self.seen = torch.tensor(bool(latents.present[modality].sum() >= fewest))
        if scaling == "none":
            return
        # A table's columns have their own units. An embedding's share one, and its rarely active
        # columns must not be blown up to the size of the others.
        floor = variance_floor(variance, embedding_width) if embedding_width else 0.0
        factor = torch.where(variance > 1e-14 * mean.square(), (variance + floor).rsqrt(), 0.0)
        length = (variance * factor.square()).sum().sqrt().clamp(min=1e-6)
        self.origin, self.factor = self.mean.clone(), (factor * LENGTH / length).float()

    def forward(self, values: Tensor, present: Tensor) -> Tensor:
        # A finite sum rules out blanks at a fraction of the cost of a mask.
        if not values.sum().isfinite():
            values = torch.where(values.isfinite(), values, self.mean)
        scaled = (values - self.origin).mul_(self.factor).clamp_(-_LARGEST_VALUE, _LARGEST_VALUE)
        scaled[~present] = 0.0
        return scaled


class Scaler(nn.Module):
    """Fitted on training rows only. A modality that next to none of them has counts as absent."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.columns = nn.ModuleList(ColumnScaler(width) for width in shape.widths)

    def _modalities(self) -> list[tuple[str, ColumnScaler]]:
        scalers = (module for module in self.columns if isinstance(module, ColumnScaler))
        return list(zip(self.shape.modalities, scalers, strict=True))

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def fit(self, latents: Latents, scaling: Scaling) -> "Scaler":
        for m, (name, scaler) in enumerate(self._modalities()):
            scaler.fit(
                latents, name, scaling, self.shape.usual_widths[m] * self.shape.is_embedding(m)
            )
        return self

    def read(self, latents: Latents, rows: np.ndarray) -> Batch:
        """Those rows, with unknown targets, on the scaler's device."""
        features, raw, masks, device = [], [], [], self.device
        for m, (name, scaler) in enumerate(self._modalities()):
            present = torch.as_tensor(latents.present[name][rows], device=device) & scaler.seen
            values = torch.as_tensor(latents.values[name][rows], dtype=torch.float32, device=device)
            width = self.shape.widths[m]
            features.append(scaler(values[:, :width], present))
            if self.shape.reads_extra:
                raw.append(values[:, :0].clone() if self.shape.is_embedding(m) else values)
            masks.append(present)
        positions = torch.as_tensor(rows, device=device)
        return Batch(
            tuple(features),
            torch.stack(masks, dim=1),
            torch.full((len(rows), self.shape.questions), UNKNOWN, device=device),
            positions,
            groups=positions,
            raw=tuple(raw),
        )


def variance_floor(variance: Tensor, usual_width: int) -> Tensor:
    """For each column, the median variance of its kind: the usual features, or the extra ones."""
    parts = variance.tensor_split([usual_width])
    return torch.cat([part[part > 0].median().nan_to_num().expand_as(part) for part in parts])


def blocks(rows: np.ndarray, size: int = BLOCK_ROWS) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def _moments(latents: Latents, modality: str) -> tuple[Tensor, ...]:
    """Each column's mean, variance and count of nonzero values, over its filled cells."""
    matrix = latents.values[modality]
    count, mean, squares, nonzero = np.zeros((4, matrix.shape[1]))
    for rows in blocks(np.flatnonzero(latents.present[modality]), 512):
        values = matrix[rows]
        filled = np.isfinite(values)
        added = np.count_nonzero(filled, axis=0)
        values = np.where(filled, values, 0)
        block_mean = values.sum(axis=0, dtype=np.float64) / np.maximum(added, 1)
        centred = (values - block_mean.astype(values.dtype)) * filled
        gap, share = block_mean - mean, added / np.maximum(count + added, 1)
        squares += np.einsum("rc,rc->c", centred, centred, dtype=np.float64)
        squares += gap**2 * count * share
        mean += gap * share
        count += added
        nonzero += np.count_nonzero(values, axis=0)
    return tuple(map(torch.from_numpy, (mean, squares / np.maximum(count, 1), nonzero)))
