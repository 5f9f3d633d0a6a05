"""What the encoders without a model share."""

from collections.abc import Sequence

from pydantic import field_validator

from trustfuse.core.errors import MixedWidthsError
from trustfuse.extract.encoder import Encoder


class WeightlessEncoder(Encoder):
    uses_torch = False

    @field_validator("checkpoint")
    @classmethod
    def _has_no_weights(cls, given: str | None) -> None:
        if given is not None:
            raise ValueError("this encoder has no weights, so remove its checkpoint")


def check_widths(widths: Sequence[int], unit: str) -> None:
    if min(widths) != max(widths):
        raise MixedWidthsError(
            f"Some inputs of one modality have {min(widths)} {unit} and others {max(widths)}. "
            "Give every row the same, or make them separate modalities."
        )
