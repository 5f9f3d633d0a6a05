"""Labelled rows that a model has not learnt from: what every threshold is set on."""

from collections.abc import Callable
from dataclasses import dataclass

from trustfuse.core.latents import Examples, Latents
from trustfuse.core.predictions import Prediction
from trustfuse.fuse.decisions.ood import OodScorer

Predict = Callable[[Latents], Prediction]


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Neither `predict` nor `ood_scorer` has learnt from these rows or from their groups."""

    examples: Examples
    predict: Predict
    ood_scorer: OodScorer
