from pathlib import Path

from pydantic import Field

from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._weightless import WeightlessEncoder
from trustfuse.extract.networks.numeric import NumericNetwork
from trustfuse.extract.runtime.devices import Device


class NumericEncoder(WeightlessEncoder):
    """Each column's number, whether it is blank, and all the row's categories hashed."""

    kinds = ("numeric",)

    buckets: int = Field(default=256, ge=2, le=1 << 16)
    """How many features the categories are hashed into."""

    def load(self, folder: Path | None, device: Device) -> Network:
        return NumericNetwork(self.buckets)
