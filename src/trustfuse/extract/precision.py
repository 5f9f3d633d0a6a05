"""Loading an encoder in a lower precision only where that gives the same features."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from trustfuse.extract.devices import Device
from trustfuse.extract.encoder import Encoder, Network

HALF, INT8 = (0.998, 0.99), (0.98, 0.95)
"""The least mean cosine to float32, and the least of any one probe."""


@contextmanager
def inference(encoder: Encoder, device: Device) -> Iterator[None]:
    with ExitStack() as stack:
        if encoder.uses_torch:
            import torch

            from trustfuse.extract.tuning.cuda import cuda_settings

            stack.enter_context(torch.inference_mode())
            if device.is_cuda:
                stack.enter_context(cuda_settings(device))
        yield


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))


def load_on(
    encoder: Encoder, folder: Path | None, devices: Sequence[Device]
) -> tuple[list[Network], Device]:
    """A network on each device, and the first device with the precision that they have."""

    def probed(network: Network, device: Device) -> np.ndarray:
        with inference(encoder, device):
            return network.encode(network.arrange(views))

    first, *others = devices
    exact = encoder.load(folder, first.exact())
    for device in dict.fromkeys([first, replace(first, int8=False)]):
        if device.is_exact or not (views := exact.probe()):
            break
        fast = encoder.load(folder, device)
        agreement = cosines(probed(exact, first.exact()), probed(fast, device))
        mean, lowest = INT8 if device.int8 else HALF
        if agreement.mean() >= mean and agreement.min() >= lowest:
            return [fast, *(encoder.load(folder, other) for other in others)], device
        print(
            f"{encoder.checkpoint} does not run in {'int8' if device.int8 else device.precision}, "
            f"which would change its features (cosine {agreement.mean():.4f}).",
            file=sys.stderr,
        )
    return [exact, *(encoder.load(folder, device.exact()) for device in others)], first.exact()
