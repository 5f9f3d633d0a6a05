"""Changes to torch's global state that last for one block, and are then undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from trustfuse.core import process

if TYPE_CHECKING:
    import torch


@contextmanager
def fast_products(wanted: bool = True) -> Iterator[None]:
    """Send products to oneDNN, since torch's default, MKL, runs at half speed on AMD processors.

    The only switch is one that permits bfloat16, so it is used just where oneDNN declines that.
    Small products get slower. The switch is global, so it is left alone in a user's own program.
    """
    if wanted and process.is_ours() and onednn_is_faster():
        with _permitting_bfloat16():
            yield
    else:
        yield


@contextmanager
def _permitting_bfloat16() -> Iterator[None]:
    import torch

    backend: Any = torch.backends.mkldnn
    before, backend.matmul.fp32_precision = backend.matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        backend.matmul.fp32_precision = before


@cache
def onednn_is_faster() -> bool:
    """Whether this is such a processor, and float32 products stay exact there."""
    import torch

    if not torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return False
    x = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    with _permitting_bfloat16():
        found = x @ x
    return bool((found - x @ x).abs().max() < 1e-3)


@contextmanager
def seeded(seed: int, device: "torch.device") -> Iterator[None]:
    """Only a `device` that is a GPU starts CUDA, which takes seconds and fails in a fork."""
    import torch

    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
