"""A model of pixels together with the preprocessing that it was trained with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from PIL import Image

from trustfuse.data.views import BytePixels
from trustfuse.extract.acceleration.cuda import in_few_sizes
from trustfuse.extract.acceleration.integers import quantise
from trustfuse.extract.acceleration.vision import tune_vision
from trustfuse.extract.networks.probes import probe_pictures
from trustfuse.extract.runtime.devices import Device


@dataclass(frozen=True)
class Backbone:
    fit: Callable[[Image.Image], np.ndarray]
    """Resizes and crops a picture to (height, width, 3) uint8."""
    mean: Sequence[float]
    std: Sequence[float]
    forward: Callable[[torch.Tensor], torch.Tensor]
    """Maps normalised (batch, 3, ...) pixels to (batch, width)."""
    device: Device = field(default_factory=Device)
    pixel_type: torch.dtype | None = None
    """If not the device's."""

    def tuned(self, model: torch.nn.Module, device: Device) -> Self:
        """This backbone on `device`, once the `model` that `forward` calls has been sped up."""
        # Integer scales come from other pictures than those that then check them.
        pictures = probe_pictures(4, seed=1) if device.int8 else probe_pictures(1)
        examples = np.stack([self.fit(picture) for picture in pictures])
        pixel_type = tune_vision(model, device, lambda: self.features(examples))
        tuned = replace(self, device=device, pixel_type=pixel_type)
        if device.int8:
            quantise(model, lambda: tuned.features(examples))
        return tuned

    def levels(self, fitted: np.ndarray) -> BytePixels:
        return BytePixels(fitted, np.array(self.std, np.float32))

    def features(self, values: np.ndarray) -> torch.Tensor:
        """Encode (batch, ..., 3) values of `BytePixels` or of `Pixels`."""
        batch = torch.from_numpy(np.ascontiguousarray(values)).to(self.device.name)
        return in_few_sizes(self._features, batch) if self.device.is_cuda else self._features(batch)

    def _features(self, batch: torch.Tensor) -> torch.Tensor:
        rows = batch.flatten(-2).to(torch.float32, copy=True)
        if batch.dtype == torch.uint8:
            rows /= 255
        # Statistics tiled along a whole row vectorise; a last axis of three does not.
        mean, std = rows.new_tensor([self.mean, self.std]).repeat(1, batch.shape[-2])
        rows = rows.sub_(mean).div_(std).to(self.pixel_type or self.device.dtype)
        # Moving the last axis leaves the pixels stored channels last.
        return self.forward(rows.view(batch.shape).movedim(-1, 1)).float()
