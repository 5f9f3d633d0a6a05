"""Choosing a head's options on validation rows, within the budget that every head gets."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from trustfuse.core.latents import TrainingData
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.head import Head, HeadOptions, SearchSpace
from trustfuse.fuse.training.fitting import SAMPLE_ROWS, Fit, Fitter, fit_all
from trustfuse.fuse.training.settings import TrainSettings

_SCORE_NOISE = 0.25
"""Over the root of the validation rows, the standard error of a difference between two trials."""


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


def search_options(
    head_type: type[Head],
    shape: Shape,
    data: TrainingData,
    settings: TrainSettings,
    options: HeadOptions,
) -> tuple[list[Fit], list[dict[str, Any]]]:
    """One fit a seed, and every trial's scores.

    The trials run on the first seed. The earliest within noise of the best wins.
    """
    fitter, seeds = Fitter(head_type, shape, data, settings), settings.seeds
    small = len(data.train) <= SAMPLE_ROWS

    def fit_each(runs: Sequence[tuple[HeadOptions, int]], sampled: bool = False) -> list[Fit]:
        pending = [fitter.pending(*run, sampled=sampled) for run in runs]
        return fit_all(pending, small=small or sampled) if pending else []

    fixed = options.model_dump(exclude_unset=True)
    points = candidates(head_type.search, fixed, settings.trials)
    tried = [(type(options).model_validate(fixed | point), seeds[0]) for point in points]
    if len(points) == 1:
        fits = fit_each([(tried[0][0], seed) for seed in seeds])
        return fits, [_trial(points[0], fits[0])]
    trials = fit_each(tried, sampled=not small)
    noise = _SCORE_NOISE / math.sqrt(len(trials[0].trainer.validation))
    enough = max(fit.validation.score for fit in trials) - noise
    best = next(fit for fit in trials if fit.validation.score >= enough)
    fits = [best] if small else []
    fits += fit_each([(best.head.options, seed) for seed in seeds[len(fits) :]])
    return fits, list(map(_trial, points, trials))


def _trial(point: dict[str, Any], fit: Fit) -> dict[str, Any]:
    scores = fit.validation.named(fit.trainer.metric)
    return {"options": point, "epochs": fit.trainer.epochs, "validation": scores}
