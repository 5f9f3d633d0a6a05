"""A loaded encoder on its devices: views in, checked values out."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from trustfuse.core.errors import UserError
from trustfuse.extract.choice import Choice
from trustfuse.extract.devices import Device
from trustfuse.extract.encoder import Network
from trustfuse.extract.precision import inference, load_on


class Engine:
    """On a CPU a batch runs in the caller's thread.

    Each GPU has one lasting thread, because torch plans a convolution afresh in every thread.
    """

    def __init__(self, choice: Choice, folder: Path | None, devices: Sequence[Device]) -> None:
        self._choice = choice
        networks, self._device = load_on(choice.encoder, folder, devices)
        self.exact = self._device.is_exact
        self.network = networks[0]
        self._batch_size = self.network.batch_size
        self._own = own = threading.local()
        self._drivers = ThreadPoolExecutor(
            len(networks), initializer=lambda: setattr(own, "network", networks.pop(0))
        )

    def encode(self, views: Sequence[Any]) -> np.ndarray:
        """`views` are as `Network.arrange` left them. Any number of threads may call this."""
        if self._device.is_cpu:
            return self._encode(self.network, views)
        return self._drivers.submit(lambda: self._encode(self._own.network, views)).result()

    def _encode(self, network: Network, views: Sequence[Any]) -> np.ndarray:
        blocks, start = [], 0
        while start < len(views):
            values = self._try_batch(network, views[start : start + self._batch_size])
            if values is not None:
                blocks.append(values)
                start += len(values)
        require_one_width({block.shape[1] for block in blocks}, self._choice)
        return np.concatenate(blocks) if blocks else np.empty(0)

    def _try_batch(self, network: Network, views: Sequence[Any]) -> np.ndarray | None:
        """The batch's values or, if memory ran out, None: the batch size has then been halved."""
        try:
            with inference(self._choice.encoder, self._device):
                values = np.asarray(network.encode(views), dtype=np.float32)
        except (RuntimeError, MemoryError) as error:
            if not (isinstance(error, MemoryError) or "out of memory" in str(error)):
                raise self._broken(f"it raised {type(error).__name__}: {error}") from error
            if len(views) == 1:
                raise self._broken("one input alone does not fit the device's memory") from error
            self._batch_size = min(self._batch_size, len(views) // 2)
            return None
        if values.ndim != 2 or len(values) != len(views):
            raise self._broken(f"it gave shape {values.shape} for {len(views)} inputs")
        # Only encoders without weights mark a blank cell by NaN.
        blanks_allowed = self._choice.kind in ("numeric", "series", "features")
        if np.isinf(values).any() if blanks_allowed else not np.isfinite(values).all():
            raise self._broken("it gave values that are not finite")
        return values

    def _broken(self, fault: str) -> UserError:
        remedy = "" if self.exact else ", or set extract.precision to exact"
        name = self._choice.encoder.checkpoint or self._choice.type
        return UserError(f"The encoder '{name}' failed: {fault}. Choose another{remedy}.")


def require_one_width(widths: set[int], choice: Choice) -> None:
    if len(widths) > 1:
        raise UserError(
            f"The inputs of one {choice.kind} modality give vectors of different lengths "
            f"({', '.join(map(str, sorted(widths)))}). Give them all the same columns or channels."
        )
