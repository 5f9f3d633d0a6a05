from pathlib import Path
from typing import Literal

from pydantic import Field

from trustfuse.extract.encoder import Encoder, Network
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.runtime.devices import Device


class TextEncoder(Encoder):
    """Any transformers text checkpoint. A long text is the mean of its windows."""

    kinds = ("text",)
    has_int8 = True

    checkpoint: str | None = "google-bert/bert-base-uncased"
    pooling: Literal["mean", "cls", "pooler"] = "mean"
    """Over the last hidden states. A joint image-text checkpoint always pools in its own way."""
    window: int = Field(default=512, ge=8)
    """The most tokens in one window, where the checkpoint allows as many."""

    def load(self, folder: Path | None, device: Device) -> Network:
        from trustfuse.extract.networks.text import TextNetwork

        return TextNetwork(Checkpoint(folder, self.checkpoint), device, self.pooling, self.window)
