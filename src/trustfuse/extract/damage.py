"""One corruption at one severity, with randomness that comes from the key alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from trustfuse.core.conditions import Condition
from trustfuse.core.errors import UserError
from trustfuse.core.hashing import digest_json
from trustfuse.core.samples import Kind
from trustfuse.data.corruption import CORRUPTIONS, Corruption
from trustfuse.data.views import BytePixels
from trustfuse.extract.selection import code_version, require_modality


@dataclass(frozen=True)
class SeededCorruption:
    corruption: Corruption = field(compare=False)
    name: str
    version: int | str
    severity: float
    seed: int

    @classmethod
    def of(
        cls, condition: Condition, modalities: Mapping[str, Kind], seed: int, root: Path
    ) -> Self:
        require_modality(condition.modality, modalities, str(condition))
        name, kind = condition.corruption, modalities[condition.modality]
        corruption = CORRUPTIONS.load(name)()
        if kind not in corruption.kinds:
            fitting = [n for n in CORRUPTIONS.names() if kind in CORRUPTIONS.load(n).kinds]
            raise UserError(
                f"params.yaml: {condition}: '{name}' does not apply to {kind}. "
                f"Choose from: {', '.join(fitting)}."
            )
        if condition.severity > corruption.max_severity:
            raise UserError(
                f"params.yaml: {condition}: the severity of '{name}' is at most "
                f"{corruption.max_severity:g}."
            )
        return cls(
            corruption, name, code_version(CORRUPTIONS, name, root), condition.severity, seed
        )

    @property
    def identity(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "version", "severity", "seed")}

    @property
    def rule(self) -> str:
        return self.corruption.rule.replace("{severity}", f"{self.severity:g}")

    def apply(self, view: Any, digest: bytes, part: int) -> Any:
        """`part` counts the sources of one input."""
        seed = digest_json([digest.decode(), part, self.name, self.severity, self.seed])
        view = view.pixels() if isinstance(view, BytePixels) else view
        return self.corruption.apply(view, self.severity, np.random.default_rng(int(seed, 16)))
