from pathlib import Path

from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._weightless import WeightlessEncoder
from trustfuse.extract.networks.features import FeaturesNetwork
from trustfuse.extract.runtime.devices import Device


class FeaturesEncoder(WeightlessEncoder):
    """Ready-made features, passed on as they are."""

    kinds = ("features",)

    def load(self, folder: Path | None, device: Device) -> Network:
        return FeaturesNetwork()
