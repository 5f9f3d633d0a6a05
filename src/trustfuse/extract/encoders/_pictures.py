"""What the image and video encoders' options share."""

from pydantic import field_validator

from trustfuse.data.media.bit_depth import ValueRange
from trustfuse.extract.encoder import Encoder


class PictureEncoder(Encoder):
    has_int8 = True

    checkpoint: str | None = "timm/resnet50.a1_in1k"
    value_range: ValueRange = None
    """The values that become black and white in pictures of more than 8 bits."""

    @field_validator("value_range")
    @classmethod
    def _rises(cls, given: ValueRange) -> ValueRange:
        if given and not given[0] < given[1]:
            raise ValueError("give [black, white] with the smaller value first")
        return given
