"""The `train:` section of `params.yaml`: what is the same for every head."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from trustfuse.fuse.decisions.settings import ByClass, DecisionSettings

Metric = Literal["accuracy", "macro_f1", "auroc", "map"]
ClassWeights = Literal["balanced"] | ByClass[Annotated[float, Field(gt=0, allow_inf_nan=False)]]


class TrainSettings(DecisionSettings):
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...] = Field((0, 1, 2), min_length=1)
    metric: Metric = "accuracy"
    """Chooses epochs and options, on validation rows."""
    validation: Literal["auto", "cross-validation", "held-out"] = "auto"
    """What sets the thresholds and scores a head.

    With `cross-validation`, out-of-fold predictions of all rows outside the test split do, and the
    saved model learns from all those rows. With `held-out`, the validation and calibration rows
    do, and it learns from the train split alone. `auto` holds out if calibration groups are
    plentiful or the splits follow time.
    """
    trials: PositiveInt = 4
    """The most sets of options that a head may try."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    memory_gb: float = Field(2.0, gt=0)
    """Latents that take more than this are streamed from the store."""
    class_weights: ClassWeights | None = None
    """`balanced` gives every class the same total weight. A class that is not named weighs 1."""

    @field_validator("seeds")
    @classmethod
    def _refuse_repeats(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is repeated. Give each once.")
        return seeds
