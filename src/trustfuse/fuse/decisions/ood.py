"""An out-of-distribution score for each input: the damage score of heads that have none."""

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.core.latents import Latents
from trustfuse.core.torch_settings import seeded
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.linalg import inverse_deviation, principal_axes
from trustfuse.fuse.scaling import Scaler, blocks

_AXES = 24
# With fewer, the axes would fit these very rows, which would then look unlike any others.
_ROWS_PER_AXIS = 20
_SAMPLE_ROWS = 2000
# Without it, a row that chances to lie near the mean would have an extreme logarithm.
_FLOOR = 0.05


class PcaDistances(nn.Module):
    """Two distances from the mean: Mahalanobis along the principal axes, and Euclidean off them.

    Both keep to a narrow range on clean rows. Noise raises them and blanking lowers them.
    """

    axes: Tensor
    whitening: Tensor
    mean_squares: Tensor
    log_mean: Tensor
    log_std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("axes", "whitening", "mean_squares", "log_mean", "log_std"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, rows: Tensor) -> None:
        # The rows that chose the axes lie closer to them than new rows do.
        held_out, rest = rows[::4], rows[torch.arange(len(rows)) % 4 > 0]
        count = min(_AXES, (rows.shape[1] + 1) // 2, len(rest) // _ROWS_PER_AXIS)
        self.axes, variances = principal_axes(rest, count)
        self.whitening = inverse_deviation(variances)
        self.mean_squares = self._squares(held_out)[1].mean(dim=0).nan_to_num().clamp(min=1e-3)
        logs = self._log_distances(self._squares(held_out)[1])
        self.log_mean = logs.mean(dim=0).nan_to_num()
        variance = (logs - self.log_mean).square().mean(dim=0)
        self.log_std = variance.sqrt().nan_to_num().clamp(min=0.01)

    def forward(self, rows: Tensor) -> Tensor:
        """(rows, 2 + axes): the z-scores of both log distances, then the whitened coordinates."""
        along, squares = self._squares(rows)
        z_scores = (self._log_distances(squares) - self.log_mean) / self.log_std
        return torch.cat([z_scores, along], dim=1)

    def _squares(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        along = rows @ self.axes
        off = (rows.square().sum(dim=1) - along.square().sum(dim=1)).clamp(min=0)
        along = along * self.whitening
        return along, torch.stack([along.square().sum(dim=1), off], dim=1)

    def _log_distances(self, squares: Tensor) -> Tensor:
        return (squares / self.mean_squares + _FLOOR).log()


class OodScorer(nn.Module):
    """It scales the features itself, since a head may leave them unscaled."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.scaler = Scaler(Shape.of(shape.task, shape.stored_widths, shape.layouts))
        self.distances = nn.ModuleList(PcaDistances() for _ in shape.modalities)

    def fit(self, train: Latents) -> "OodScorer":
        rng = np.random.default_rng(0)
        sample = train.take(np.sort(rng.permutation(len(train))[:_SAMPLE_ROWS]))
        batch = self.scaler.fit(sample, "standard").read(sample, rng.permutation(len(sample)))
        with seeded(0, self.scaler.device):
            for pca, rows, present in zip(
                self.distances, batch.features, batch.present.T, strict=True
            ):
                assert isinstance(pca, PcaDistances)
                pca.fit(rows[present])
        return self

    def coordinates(self, latents: Latents) -> dict[str, np.ndarray]:
        """For each modality, what `PcaDistances` gives. An absent row's values mean nothing."""
        batches = (self.scaler.read(latents, rows) for rows in blocks(np.arange(len(latents))))
        parts = [
            [pca(rows) for pca, rows in zip(self.distances, batch.features, strict=True)]
            for batch in batches
        ]
        columns = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
        return dict(zip(self.scaler.shape.modalities, columns, strict=True))

    def scores(self, latents: Latents) -> dict[str, np.ndarray]:
        return {
            name: np.linalg.norm(values[:, :2], axis=1)
            for name, values in self.coordinates(latents).items()
        }
