from pathlib import Path

from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._pictures import PictureEncoder
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.runtime.devices import Device


class ImageEncoder(PictureEncoder):
    """Any timm or transformers image checkpoint, with its own preprocessing."""

    kinds = ("image",)

    def load(self, folder: Path | None, device: Device) -> Network:
        from trustfuse.extract.networks.image import ImageNetwork

        return ImageNetwork(Checkpoint(folder, self.checkpoint), device, self.value_range)
