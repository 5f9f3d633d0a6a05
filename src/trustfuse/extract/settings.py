"""The `extract` section of `params.yaml`."""

from typing import Any, Literal

from pydantic import Field

from trustfuse.core.conditions import ConditionText
from trustfuse.core.options import Options


class ExtractSettings(Options):
    precision: Literal["auto", "exact", "int8"] = "auto"
    """`auto` takes half precision where the hardware has it and a probe agrees with float32.
    `int8` also runs text and picture encoders in integers, under keys of their own."""
    encoders: dict[str, str | dict[str, Any] | None] = Field(default_factory=dict)
    """By modality: a checkpoint, or an encoder's options, with `type` to name the encoder."""
    corruption_seed: int = Field(default=0, ge=0)
    test_rows: int = Field(default=2000, ge=1)
    """The most rows of a split that a protocol's corruptions are encoded for."""
    damage: tuple[ConditionText, ...] = ()
    """Corruptions that heads may learn from."""
    damage_rows: int = Field(default=200, ge=1)
    """The most train rows, and the most validation rows, that those are encoded for."""
