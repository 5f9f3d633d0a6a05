"""Fitting GMF's geometry in the white space, where nothing in it depends on the classifier."""

from dataclasses import replace

import torch
from torch import Tensor

from trustfuse.fuse.adam import Adam
from trustfuse.fuse.batch import Batch
from trustfuse.fuse.chance import seeded
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.source import Source
from trustfuse.fuse.trainer import Trainer
from trustfuse.fuse.transport.geometry import Costs, Geometry
from trustfuse.fuse.transport.spaces import WhiteSpace

REFERENCE_ROWS = 2_000

_FITTING_ROWS = 12_000
# The fields start near their optimum, and strong decay keeps them from learning single pairs.
_FIELD_OPTIONS = HeadOptions(learning_rate=1e-2, weight_decay=0.3, epochs=40, patience=3)
_CLASSIFIER_OPTIONS = {"learning_rate", "weight_decay"}


def _key(geometry: Geometry) -> str:
    return geometry.options.model_dump_json(exclude=_CLASSIFIER_OPTIONS)


def fit_space(space: WhiteSpace, geometry: Geometry, trainer: Trainer) -> None:
    state = trainer.once(_key(geometry), lambda: space.fit(trainer.train.sample(_FITTING_ROWS)))
    space.load_state_dict(state)


def fit_geometry(
    head: Head, space: WhiteSpace, geometry: Geometry, trainer: Trainer
) -> tuple[Costs, Costs]:
    """Fit the space and the fields. Returns the costs of all training and validation rows."""

    def fit() -> tuple[Costs, Costs, dict[str, Tensor]]:
        _fit_fields(head, space, geometry, trainer)
        # The axes fit training rows too well, so those are judged against each other. Validation
        # rows come last and stay the reference.
        train = _calibrated_costs(space, geometry, trainer.train)
        return train, _calibrated_costs(space, geometry, trainer.validation), geometry.state_dict()

    fit_space(space, geometry, trainer)
    train, validation, state = trainer.once((_key(geometry), trainer.seed), fit)
    geometry.load_state_dict(state)
    return train, validation


def _calibrated_costs(space: WhiteSpace, geometry: Geometry, source: Source) -> Costs:
    reference = source.sample(REFERENCE_ROWS)
    geometry.calibrate(space(reference), reference.present)
    parts = [geometry(space(batch)) for batch in source.blocks()]
    return Costs(*map(torch.cat, zip(*parts, strict=True)))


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
        source=Source.holding(replace(train, features=())),
        merit=merit,
        options=_FIELD_OPTIONS,
    )
