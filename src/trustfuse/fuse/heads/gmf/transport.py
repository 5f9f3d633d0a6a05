"""GMF's transport costs (Eq. 3 and 4), their standardised forms, and fitting them."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, softplus

from trustfuse.core.torch_settings import seeded
from trustfuse.fuse.batch import Batch
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.heads.gmf.fields import Fields, draw_prior, integrate, matching_errors
from trustfuse.fuse.heads.gmf.options import GmfOptions
from trustfuse.fuse.heads.gmf.spaces import Placed, WhiteSpace
from trustfuse.fuse.maths import present_pairs
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.trainer import Adam, Trainer

# In standard deviations of clean rows: where a reading starts to cost.
_USUAL_RANGE = 3.0
_USUAL_OFF_AXES = 0.25
_USUAL_RESIDUAL = 1.5

_SHARPNESS = 3.0
_LEAST_SPREAD = 1e-3
REFERENCE_ROWS = 2_000

_FITTING_ROWS = 12_000
# The fields start near their optimum, and strong decay keeps them from learning single pairs.
_FIELD_OPTIONS = HeadOptions(learning_rate=1e-2, weight_decay=0.3, epochs=40, patience=3)
_CLASSIFIER_OPTIONS = {"learning_rate", "weight_decay"}


class TransportCosts(NamedTuple):
    intra: Tensor
    """(rows, M)."""
    inter: Tensor
    """(rows, M, M), from a source modality to a target."""
    residuals: Tensor
    """(rows, M, M): `inter` before the usual range is forgiven, so that it ranks all pairs."""
    straightness: Tensor
    """(rows, M), of the paths to the prior."""

    def take(self, rows: Tensor) -> "TransportCosts":
        return TransportCosts(*(part.index_select(0, rows) for part in self))


class Standardiser(nn.Module):
    """Deviations from the mean of the reference rows; zero where there were too few of them."""

    mean: Tensor
    factor: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("factor", torch.zeros(shape))

    def fit(self, values: Tensor, known: Tensor) -> None:
        count = known.sum(dim=0)
        self.mean = (values * known).sum(dim=0) / count.clamp(min=1)
        variance = ((values - self.mean).square() * known).sum(dim=0) / (count - 1).clamp(min=1)
        self.factor = (count > 2) / variance.sqrt().clamp(min=_LEAST_SPREAD)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.factor


def _excess(deviations: Tensor, margin: float) -> Tensor:
    return softplus(deviations - margin, beta=_SHARPNESS)


class Geometry(nn.Module):
    """The velocity fields. Only `loss` carries a gradient, and it reaches nothing but them."""

    usual_arrival: Tensor

    def __init__(self, modalities: int, options: GmfOptions) -> None:
        super().__init__()
        self.options = options
        self.fields = Fields(modalities**2, options.width, white=options.whiten)
        self.intra_scale = Standardiser(modalities, 3 if options.whiten else 1)
        self.inter_scale = Standardiser(modalities, modalities)
        self.register_buffer("usual_arrival", torch.zeros(modalities, modalities, 1, options.width))

    def loss(self, starts: Tensor, present: Tensor) -> Tensor:
        """Eq. 8: the flow-matching error of every field whose ends are both present."""
        own = torch.arange(len(starts), device=starts.device)
        ends = starts.transpose(0, 1).clone(memory_format=torch.contiguous_format)
        ends[own, own] = draw_prior(self.options.prior, starts[own, own], present.T)
        start, end = starts.flatten(0, 1), ends.flatten(0, 1)
        errors = matching_errors(self.fields, start, end, torch.rand_like(start[..., :1]))
        both = (present[:, :, None] & present[:, None, :]).flatten(1).T
        return (errors * both).sum() / len(present)

    def _transport(self, placed: Placed) -> tuple[Tensor, Tensor, Tensor]:
        """Arrivals (M, M, rows, width), intra-modal readings (rows, M, kinds) and straightness."""
        grid = placed.starts.shape[:2]
        steps = 1 if self.training else self.options.steps
        path = integrate(self.fields, placed.starts.flatten(0, 1), steps)
        arrivals, energy, straightness = (part.unflatten(0, grid) for part in path)
        readings = torch.cat([energy.diagonal()[..., None], placed.unseen], dim=-1)
        return arrivals, readings, straightness.diagonal()

    def _residuals(self, starts: Tensor, arrivals: Tensor) -> Tensor:
        ends = starts.transpose(0, 1)
        if self.options.agreement == "cosine":
            return 1 - cosine_similarity(starts, ends, dim=-1).permute(2, 0, 1)
        residuals = (arrivals - ends).square().sum(dim=-1)
        if self.options.relative:
            residuals = residuals - (self.usual_arrival - ends).square().sum(dim=-1)
        return residuals.permute(2, 0, 1)

    @torch.no_grad()
    def calibrate(self, placed: Placed, present: Tensor) -> None:
        """Take these rows as the clean reference."""
        arrivals, readings, _ = self._transport(placed)
        sources = present.T[:, None, :, None]
        count = sources.sum(dim=2, keepdim=True).clamp(min=1)
        self.usual_arrival = (arrivals * sources).sum(dim=2, keepdim=True) / count
        self.intra_scale.fit(readings.sqrt(), present[..., None])
        self.inter_scale.fit(self._residuals(placed.starts, arrivals), present_pairs(present))

    @torch.no_grad()
    def forward(self, placed: Placed) -> TransportCosts:
        arrivals, readings, straightness = self._transport(placed)
        residuals = self._residuals(placed.starts, arrivals)
        if not self.options.standardise:
            return TransportCosts(readings[..., 0], residuals.clamp(min=0), residuals, straightness)
        deviations, residuals = self.intra_scale(readings.sqrt()), self.inter_scale(residuals)
        intra = _excess(deviations.abs(), _USUAL_RANGE).sum(dim=-1)
        if self.options.whiten:
            intra = intra + _excess(deviations[..., -1], _USUAL_OFF_AXES)
        return TransportCosts(intra, _excess(residuals, _USUAL_RESIDUAL), residuals, straightness)


def _key(geometry: Geometry) -> str:
    return geometry.options.model_dump_json(exclude=_CLASSIFIER_OPTIONS)


def fit_space(space: WhiteSpace, geometry: Geometry, trainer: Trainer) -> None:
    state = trainer.once(_key(geometry), lambda: space.fit(trainer.train.sample(_FITTING_ROWS)))
    space.load_state_dict(state)


def fit_geometry(
    head: Head, space: WhiteSpace, geometry: Geometry, trainer: Trainer
) -> tuple[TransportCosts, TransportCosts]:
    """Fit the space and the fields. Returns the costs of all training and validation rows."""

    def fit() -> tuple[TransportCosts, TransportCosts, dict[str, Tensor]]:
        _fit_fields(head, space, geometry, trainer)
        # The axes fit training rows too well, so those are judged against each other. Validation
        # rows come last and stay the reference.
        train = _calibrated_costs(space, geometry, trainer.train)
        return train, _calibrated_costs(space, geometry, trainer.validation), geometry.state_dict()

    fit_space(space, geometry, trainer)
    train, validation, state = trainer.once((_key(geometry), trainer.seed), fit)
    geometry.load_state_dict(state)
    return train, validation


def _calibrated_costs(space: WhiteSpace, geometry: Geometry, source: BatchSource) -> TransportCosts:
    reference = source.sample(REFERENCE_ROWS)
    geometry.calibrate(space(reference), reference.present)
    parts = [geometry(space(batch)) for batch in source.blocks()]
    return TransportCosts(*map(torch.cat, zip(*parts, strict=True)))


def _fit_fields(head: Head, space: WhiteSpace, geometry: Geometry, trainer: Trainer) -> None:
    """Flow matching, stopped by its error on validation rows."""
    train, held_out = trainer.train.sample(_FITTING_ROWS), trainer.validation.sample(REFERENCE_ROWS)
    starts, held_out_starts = space(train).starts, space(held_out).starts

    def step(batch: Batch, epoch: int, optimizer: Adam) -> None:
        optimizer.minimize(geometry.loss(starts.index_select(2, batch.rows), batch.present))

    def merit() -> float:
        # The same times and prior draws in every epoch, so that only the fields differ.
        with seeded(0, held_out_starts.device):
            return -float(geometry.loss(held_out_starts, held_out.present))

    # A trainer of its own keeps these epochs out of the record of whichever trial comes first.
    replace(trainer, epochs=[]).descend(
        head,
        step,
        parameters=geometry.parameters(),
        source=BatchSource.holding(replace(train, features=())),
        merit=merit,
        options=_FIELD_OPTIONS,
    )
