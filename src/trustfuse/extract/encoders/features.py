"""Ready-made features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.arrays import as_float32, read_array
from trustfuse.data.media.decoding import MAX_FEATURES
from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._weightless import WeightlessEncoder, check_widths
from trustfuse.extract.runtime.devices import Device


class FeaturesEncoder(WeightlessEncoder):
    """Ready-made features, passed on as they are."""

    kinds = ("features",)

    def load(self, folder: Path | None, device: Device) -> Network:
        return FeaturesNetwork()


class FeaturesNetwork(Network):
    batch_size = 1024

    def view(self, source: Source) -> np.ndarray:
        values = read_array(source, MAX_FEATURES)
        if values.squeeze().ndim > 1:
            raise UnreadableInputError(
                f"one row's features must be a vector, not an array of shape {values.shape}"
            )
        vector = as_float32(values.ravel())
        if np.isnan(vector).all():
            raise UnreadableInputError("none of its values is a number")
        return vector

    def encode(self, views: Sequence[np.ndarray]) -> np.ndarray:
        check_widths([len(view) for view in views], "features")
        return as_float32(np.stack(views))
