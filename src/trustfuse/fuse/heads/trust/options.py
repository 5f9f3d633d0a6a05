"""The options of `trust`. Each switch takes one part away, for an ablation."""

from typing import Literal

from pydantic import PositiveFloat

from trustfuse.fuse.head import HeadOptions


class TrustOptions(HeadOptions):
    """The options of gradient descent matter only with more rows than the kernels hold."""

    learning_rate: PositiveFloat = 3e-3
    scaling: Literal["standard"] = "standard"

    damaged_copies: bool = True
    """Whether to learn from the copies that `extract.damage` lists."""
    joint: bool = True
    """Whether one more expert reads all modalities together."""
    gates: bool = True
    """Whether signs of damage lower a modality's weight."""
    suspects: bool = True
    """Whether to allow that one input belongs to another row."""
