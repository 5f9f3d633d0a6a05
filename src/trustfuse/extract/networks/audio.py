"""The loaded audio encoder."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoFeatureExtractor

from trustfuse.core.samples import Source
from trustfuse.data.media.sounds import read_sound
from trustfuse.data.views import Sound
from trustfuse.extract.encoder import Network
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.listeners import Listener, Spectrogram, Waveform, Whisper
from trustfuse.extract.networks.pretrained import LOCAL, load_pretrained
from trustfuse.extract.networks.probes import probe_sound
from trustfuse.extract.runtime.devices import Device


class AudioNetwork(Network):
    def __init__(self, checkpoint: Checkpoint, device: Device, pad: bool) -> None:
        self._listener: Listener
        with checkpoint.loading("an audio encoder"):
            model = load_pretrained(checkpoint)
            extractor = AutoFeatureExtractor.from_pretrained(checkpoint.folder, **LOCAL)
            if model.config.model_type == "whisper":
                self._listener = Whisper(model.encoder, extractor, device, pad)
            elif model.config.model_type == "audio-spectrogram-transformer":
                self._listener = Spectrogram(model, extractor, device)
            elif hasattr(model.config, "conv_stride"):
                self._listener = Waveform(model, extractor, device)
            else:
                raise ValueError("it is not a Whisper, wav2vec2-style or AST model")
        self._rate: int = extractor.sampling_rate
        self._samples_at_once = self._rate * (20 if device.is_cpu else 600)
        self.batch_size = 16 if device.is_cpu else 64

    def view(self, source: Source) -> Sound:
        return read_sound(source, self._rate)

    def encode(self, views: Sequence[Sound]) -> np.ndarray:
        """Only windows of one length share a batch: no mask hides padding from these models."""
        alike: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
        for row, sound in enumerate(views):
            count = math.ceil(len(sound.samples) / self._listener.longest)
            for window in np.array_split(sound.samples, count):
                alike[self._listener.padded_length(len(window))].append((row, window))
        vectors: list[list[torch.Tensor]] = [[] for _ in views]
        for length, entries in alike.items():
            step = max(1, self._samples_at_once // length)
            for start in range(0, len(entries), step):
                rows, windows = zip(*entries[start : start + step], strict=True)
                for row, vector in zip(rows, self._listener.embed(windows, length), strict=True):
                    vectors[row].append(vector)
        return torch.stack([torch.stack(parts).mean(0) for parts in vectors]).cpu().numpy()

    def probe(self) -> Sequence[Sound]:
        tones = ((0.7, 110), (2.0, 220), (1.5, 900))
        return [Sound(probe_sound(self._rate, *tone), self._rate) for tone in tones]
