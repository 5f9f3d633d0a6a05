from pathlib import Path

from pydantic import Field

from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._pictures import PictureEncoder
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.runtime.devices import Device


class VideoEncoder(PictureEncoder):
    """The mean of an image checkpoint's features over frames, or a torchvision 3D ResNet."""

    kinds = ("video",)

    frames: int | None = Field(default=None, ge=1, le=256)
    """How many to sample: by default 8, or 16 for a 3D ResNet."""

    def load(self, folder: Path | None, device: Device) -> Network:
        from trustfuse.extract.networks.video import VideoNetwork

        checkpoint = Checkpoint(folder, self.checkpoint)
        return VideoNetwork(checkpoint, device, self.frames, self.value_range)
