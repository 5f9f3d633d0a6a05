"""Pictures, through a timm or transformers checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trustfuse.core.samples import Source
from trustfuse.data.media.images import read_image
from trustfuse.data.views import BytePixels
from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._extra import EncoderWithExtra
from trustfuse.extract.encoders._pictures import PictureEncoder, PictureNetwork, picture_batch_size
from trustfuse.extract.encoders._probes import probe_pictures
from trustfuse.extract.runtime.devices import Device

_OVERSAMPLING = 3
"""Outside `exact`, a JPEG is decoded at no less than this many times the model's input size."""


class ImageEncoder(PictureEncoder, EncoderWithExtra):
    """Any timm or transformers image checkpoint, with its own preprocessing."""

    kinds = ("image",)

    def load(self, folder: Path | None, device: Device) -> Network:
        return ImageNetwork(Checkpoint(folder, self.checkpoint), device, self)


class ImageNetwork(PictureNetwork):
    def __init__(self, checkpoint: Checkpoint, device: Device, options: ImageEncoder) -> None:
        from trustfuse.extract.encoders._backbones import image_backbone

        self._backbone = image_backbone(checkpoint, device, options.extra_features)
        self._value_range = options.value_range
        self.batch_size = picture_batch_size(device)
        self._least_side: int | None = None
        if not device.is_exact:
            self._least_side = _OVERSAMPLING * max(self._backbone.fit(probe_pictures(1)[0]).shape)

    def view(self, source: Source) -> BytePixels:
        picture = read_image(source, self._value_range, self._least_side)
        return self._backbone.byte_pixels(self._backbone.fit(picture))

    def _encode(self, stacked: np.ndarray) -> np.ndarray:
        return self._backbone.features(stacked).cpu().numpy()

    def probe(self) -> Sequence[BytePixels]:
        return [
            self._backbone.byte_pixels(self._backbone.fit(image)) for image in probe_pictures(4)
        ]
