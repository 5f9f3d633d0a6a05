"""A condition, written `image:gaussian:2`, and the conditions that a stage needs encoded."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator

CLEAN = "clean"


@dataclass(frozen=True, order=True)
class Condition:
    modality: str
    corruption: str
    severity: float

    def __post_init__(self) -> None:
        # Keys and seeds hash the severity, so it must be the very number that its name spells.
        object.__setattr__(self, "severity", float(f"{self.severity:g}"))

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            modality, corruption, number = text.rsplit(":", 2)
            severity = float(number)
        except ValueError:
            severity = math.nan
        if not 0 <= severity < math.inf:
            raise ValueError(
                f"'{text}' is not modality:corruption:severity, such as image:gaussian:2"
            )
        return cls(modality, corruption, severity)

    def __str__(self) -> str:
        return f"{self.modality}:{self.corruption}:{self.severity:g}"


ConditionText = Annotated[str, AfterValidator(lambda text: str(Condition.parse(text)))]
"""A condition as an option: checked, and spelt one way."""


@dataclass(frozen=True)
class Needs:
    splits: tuple[str, ...]
    """Every row of these splits is encoded clean."""
    conditions: tuple[Condition, ...] = ()
    """Corruptions of raw inputs, each encoded for a capped sample of those rows."""
