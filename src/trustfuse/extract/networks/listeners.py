"""How each family of audio models turns windows of sound into one vector each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import gelu

from trustfuse.extract.acceleration.linear import for_inference
from trustfuse.extract.runtime.devices import Device


class Listener(ABC):
    longest: int
    """The most samples in one window."""

    def __init__(self, model: Any, extractor: Any, device: Device) -> None:
        self._model: Any = for_inference(model, device)
        self._extractor = extractor
        self._rate: int = extractor.sampling_rate
        self._device = device

    def padded_length(self, samples: int) -> int:
        """How long the model's input is for a window. It depends on that window alone."""
        return self.longest

    @abstractmethod
    def embed(self, windows: Sequence[np.ndarray], length: int) -> torch.Tensor:
        """(windows, width) float32, for windows whose padded length is `length`."""

    def _inputs(self, windows: Sequence[np.ndarray], **options: Any) -> torch.Tensor:
        inputs = self._extractor(
            list(windows), sampling_rate=self._rate, return_tensors="pt", **options
        )
        return inputs[self._model.main_input_name].to(self._device.name, self._device.dtype)


class Waveform(Listener):
    """wav2vec2, HuBERT, WavLM and their kin."""

    def __init__(self, model: Any, extractor: Any, device: Device) -> None:
        super().__init__(model, extractor, device)
        self.longest = 20 * self._rate

    def padded_length(self, samples: int) -> int:
        return max(samples, self._rate // 10)  # The convolutions need a few frames' worth.

    def embed(self, windows: Sequence[np.ndarray], length: int) -> torch.Tensor:
        inputs = self._inputs([_pad(window, length) for window in windows])
        return self._model(inputs).last_hidden_state.mean(1, dtype=torch.float32)


class Spectrogram(Listener):
    """The Audio Spectrogram Transformer, whose input has a fixed number of 10 ms frames."""

    def __init__(self, model: Any, extractor: Any, device: Device) -> None:
        super().__init__(model, extractor, device)
        self.longest = extractor.max_length * self._rate // 100

    def embed(self, windows: Sequence[np.ndarray], length: int) -> torch.Tensor:
        inputs = self._inputs([_pad(window, self._rate // 10) for window in windows])
        return self._model(inputs).pooler_output.float()


class Whisper(Listener):
    """Whisper's encoder, averaged over the frames that hold sound."""

    def __init__(self, model: Any, extractor: Any, device: Device, pad: bool) -> None:
        super().__init__(model, extractor, device)
        self.longest = extractor.n_samples
        self._step = self.longest if pad else 2 * self._rate

    def padded_length(self, samples: int) -> int:
        return math.ceil(samples / self._step) * self._step

    def embed(self, windows: Sequence[np.ndarray], length: int) -> torch.Tensor:
        # The encoder's own `forward` insists on 30 s; its layers take any length.
        model = self._model
        states = gelu(model.conv2(gelu(model.conv1(self._inputs(windows, max_length=length))))).mT
        states = states.contiguous() + model.embed_positions.weight[: states.shape[1]]
        for layer in model.layers:
            states = layer(states, None)
        states = model.layer_norm(states).float()
        frames = [math.ceil(states.shape[1] * len(window) / length) for window in windows]
        return torch.stack([row[:count].mean(0) for row, count in zip(states, frames, strict=True)])


def _pad(window: np.ndarray, least: int) -> np.ndarray:
    return np.pad(window, (0, max(0, least - len(window))))
