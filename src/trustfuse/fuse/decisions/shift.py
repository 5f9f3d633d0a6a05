"""The check of a whole batch against the rows that the promise was made on."""

from collections.abc import Iterator

from trustfuse.core.latents import Latents
from trustfuse.core.predictions import RowDecisions
from trustfuse.fuse.decisions import drift
from trustfuse.fuse.decisions.layer import DecisionLayer


def drift_signs(layer: DecisionLayer, latents: Latents, decisions: RowDecisions) -> Iterator[str]:
    """How independent rows, as a whole, differ from the validation rows."""
    reference = layer.calibration
    if drift.too_many(decisions.flagged, layer.settings.false_alarms):
        yield f"{decisions.flagged.mean():.0%} of the rows look damaged or mismatched"
    for name, moments in drift.input_moments(layer.ood_scorer, latents).items():
        if name in reference.inputs and reference.inputs[name].shifted_column(moments) is not None:
            yield f"{name} differs from what training saw"
    answers = drift.Moments.of(decisions.prediction.probs)
    if reference.answers and (k := reference.answers.shifted_column(answers)) is not None:
        yield (
            f"the class {layer.shape.task.classes[k]} seems to make up {answers.mean[k]:.0%} of "
            f"the rows, against {reference.answers.mean[k]:.0%} in training"
        )
