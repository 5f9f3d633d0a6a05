"""Choosing where, and in which precision, encoders run."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Device:
    """Plain strings, so that encoders which need no torch never import it."""

    name: str = "cpu"
    precision: str = "float32"
    int8: bool = False
    """Whether large layers multiply in 8-bit integers. All else stays in `precision`."""

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def has_onednn(self) -> bool:
        """Its packed layers are tuned for x86, and some of them exist only there."""
        import torch

        on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return self.is_cpu and on_x86 and torch.backends.mkldnn.is_available()

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return getattr(torch, self.precision)

    def exact(self) -> Self:
        return replace(self, precision="float32", int8=False)

    @property
    def is_exact(self) -> bool:
        return self == self.exact()

    def with_int8(self) -> Self:
        """Without VNNI, integer products are no faster and their sums can saturate."""
        import torch

        return replace(self, int8=self.has_onednn and torch.cpu._is_vnni_supported())


def available_devices() -> list[Device]:
    """Every CUDA GPU, else MPS, else the CPU, each with the fastest precision that it has."""
    import torch

    if torch.cuda.is_available():
        return [Device(f"cuda:{n}", "float16") for n in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        return [Device("mps", "float16")]
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return [Device("cpu", "bfloat16" if native else "float32")]
