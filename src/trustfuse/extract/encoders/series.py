from pathlib import Path

from trustfuse.extract.encoder import Network
from trustfuse.extract.encoders._weightless import WeightlessEncoder
from trustfuse.extract.networks.series import SeriesNetwork
from trustfuse.extract.runtime.devices import Device


class SeriesEncoder(WeightlessEncoder):
    """Summaries of each channel's level, spread, shape and spectrum, at any length."""

    kinds = ("series",)

    columns: tuple[str, ...] = ()
    """The channels of a text file, by header. By default, every column of numbers but time."""

    def load(self, folder: Path | None, device: Device) -> Network:
        return SeriesNetwork(self.columns)
