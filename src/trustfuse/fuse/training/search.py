"""Choosing a head's options on validation rows, within the budget that every head gets."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import safetensors.torch
import torch

from trustfuse.core.errors import UserError
from trustfuse.core.latents import Examples, TrainingData
from trustfuse.core.parallel import can_fork, forked_map
from trustfuse.core.torch_settings import fast_products, seeded
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.head import Head, HeadOptions, SearchSpace
from trustfuse.fuse.layers import start_at_base_rates
from trustfuse.fuse.saved import fill, to_bytes
from trustfuse.fuse.scaling import Scaler, Scaling
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.trainer import DamagedSources, Trainer, Validation

_SEARCH_ROWS = 30_000
_VALIDATION_ROWS = 20_000
_PRODUCTS_WORTH_A_GPU = 1e9
_SCORE_NOISE = 0.25
"""Over the root of the validation rows, the standard error of a difference between two trials."""
_MAX_FITS_PER_CORE = 3


@dataclass(frozen=True, eq=False)
class Fit:
    head: Head
    trainer: Trainer
    validation: Validation

    def summary(self) -> dict[str, Any]:
        scores = zip((self.trainer.metric, "nll"), self.validation, strict=True)
        return {
            "epochs": self.trainer.epochs,
            "validation": {name: value if math.isfinite(value) else None for name, value in scores},
        }


class _PendingFit(NamedTuple):
    head: Head
    trainer: Trainer
    rng_state: torch.Tensor
    """Of torch's generator, once the head was built."""


def candidates(space: SearchSpace, fixed: Mapping[str, Any], budget: int) -> list[dict[str, Any]]:
    """Points of the grid, less the `fixed` options: the first, then each far from those before."""
    free = {name: values for name, values in space.items() if name not in fixed}
    grid = list(itertools.product(*(range(len(values)) for values in free.values())))
    chosen = [grid.pop(0)]

    def distance(point: tuple[int, ...]) -> tuple[int, int]:
        gaps = [sum(a != b for a, b in zip(point, other, strict=True)) for other in chosen]
        return min(gaps), sum(gaps)

    while grid and len(chosen) < budget:
        chosen.append(max(grid, key=distance))
        grid.remove(chosen[-1])
    return [
        {name: free[name][index] for name, index in zip(free, point, strict=True)}
        for point in chosen
    ]


class OptionSearch:
    """Fits one kind of head to one set of rows, sharing the scaled rows between its fits."""

    def __init__(
        self, head_type: type[Head], shape: Shape, data: TrainingData, settings: TrainSettings
    ) -> None:
        self._head_type, self._shape, self._data, self._settings = head_type, shape, data, settings
        self._device = _device(settings, shape, len(data.train))
        self._trainers: dict[Hashable, Trainer] = {}
        self._scalers: dict[Scaling, Scaler] = {}

    def run(self, options: HeadOptions) -> tuple[list[Fit], list[dict[str, Any]]]:
        """One fit a seed, and every trial's scores.

        The trials run on the first seed. The earliest within noise of the best wins.
        """
        fixed = options.model_dump(exclude_unset=True)
        points = candidates(self._head_type.search, fixed, self._settings.trials)
        sampled = len(points) > 1 and len(self._data.train) > _SEARCH_ROWS
        seeds = self._settings.seeds
        tried = [(type(options).model_validate(fixed | point), seeds[0]) for point in points]
        if len(points) == 1:
            fits = self._fit_all([(tried[0][0], seed) for seed in seeds])
            return fits, [{"options": points[0], **fits[0].summary()}]
        trials = self._fit_all(tried, sampled)
        noise = _SCORE_NOISE / math.sqrt(len(trials[0].trainer.validation))
        enough = max(fit.validation.score for fit in trials) - noise
        best = next(fit for fit in trials if fit.validation.score >= enough)
        search = [{"options": p, **fit.summary()} for p, fit in zip(points, trials, strict=True)]
        fits = [] if sampled else [best]
        fits += self._fit_all([(best.head.options, seed) for seed in seeds[len(fits) :]])
        return fits, search

    def _fit_all(self, runs: Sequence[tuple[HeadOptions, int]], sampled: bool = False) -> list[Fit]:
        pending = [self._pending_fit(options, seed, sampled) for options, seed in runs]
        small = sampled or len(self._data.train) <= _SEARCH_ROWS
        sources = [source for job in pending for source in job.trainer.sources]
        separable = len(pending) > 1 and not self._head_type.one_fit
        in_memory = self._device.type == "cpu" and all(source.in_memory for source in sources)
        if not (separable and small and in_memory and can_learn_forked()):
            return list(map(self._fit, pending))
        for source in sources:
            source.load()
        with fast_products(self._shape.is_large):
            for head, trainer, _ in pending:
                head.prepare(trainer)

        def fit_in_child(job: _PendingFit) -> tuple[bytes, tuple[str, ...], list[int], Validation]:
            fit = self._fit(job)
            return (
                to_bytes(fit.head.state_dict()),
                fit.head.notes,
                fit.trainer.epochs,
                fit.validation,
            )

        fits, results = [], forked_map(fit_in_child, pending, processes_for(len(pending)))
        for (head, trainer, _), found in zip(pending, results, strict=True):
            state, head.notes, trainer.epochs, validation = found
            fill(head, safetensors.torch.load(state))
            fits.append(Fit(head.eval(), trainer, validation))
        return fits

    def _pending_fit(self, options: HeadOptions, seed: int, sampled: bool) -> _PendingFit:
        with seeded(seed, self._device):
            head = self._head_type(self._shape, options).to(self._device)
            key = (options.scaling, head.uses_damaged_copies, sampled)
            if key not in self._trainers:
                self._trainers[key] = self._trainer(*key)
            if self._shape.task.multilabel:
                start_at_base_rates(head, torch.from_numpy(self._data.train.targets))
            trainer = replace(self._trainers[key], seed=seed, epochs=[])
            return _PendingFit(head, trainer, torch.get_rng_state())

    def _fit(self, job: _PendingFit) -> Fit:
        head, trainer, rng_state = job
        large = head.multiplies_large_matrices
        with seeded(trainer.seed, self._device), torch.enable_grad(), fast_products(large):
            torch.set_rng_state(rng_state)
            head.fit(trainer)
            return Fit(head.eval(), trainer, trainer.validate(head))

    def _trainer(self, scaling: Scaling, with_damage: bool, sampled: bool) -> Trainer:
        data, settings = self._data, self._settings
        if scaling not in self._scalers:
            fitted = Scaler(self._shape).fit(data.train.latents, scaling)
            self._scalers[scaling] = fitted.to(self._device)
        scaler = self._scalers[scaling]

        def source(*parts: Examples) -> BatchSource:
            whole = BatchSource.of(parts, scaler, settings.memory_gb * 2**30)
            return whole.capped(_SEARCH_ROWS) if sampled else whole

        copies = dict(sorted(data.damaged.items())) if with_damage else {}
        train = source(data.train)
        return Trainer(
            train,
            source(data.validation).capped(_VALIDATION_ROWS),
            {
                name: DamagedSources(source(c.train), source(c.validation))
                for name, c in copies.items()
            },
            source(data.train, *(c.train for c in copies.values())) if copies else train,
            scaler,
            settings.metric,
            settings.seeds[0],
            memo={},
        )


def _device(settings: TrainSettings, shape: Shape, rows: int) -> torch.device:
    """Small fits finish sooner on a core each than in turn on a GPU."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UserError("params.yaml: train.device: there is no CUDA device here. Use auto or cpu.")
    if settings.device != "auto":
        return torch.device(settings.device)
    large = rows > _SEARCH_ROWS or rows * shape.linear_weights > _PRODUCTS_WORTH_A_GPU
    return torch.device("cuda" if large and torch.cuda.is_available() else "cpu")


def can_learn_forked() -> bool:
    if not can_fork() or torch.get_num_threads() == 1:
        return False
    return not torch.cuda.is_available() or all(forked_map(_has_gradients, [None], 1))


def processes_for(fits: int) -> int:
    """Fits in one process share work, but uneven turns would leave cores idle at the end."""
    cores = torch.get_num_threads()
    return fits if fits % cores and fits <= _MAX_FITS_PER_CORE * cores else cores


def _has_gradients(_: None) -> bool:
    """Beside a GPU, autograd refuses to work in the fork of a process that has already used it."""
    try:
        with torch.enable_grad():
            torch.ones(1, requires_grad=True).sum().backward()
    except RuntimeError:
        return False
    return True
