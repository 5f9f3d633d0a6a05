from pathlib import Path

from trustfuse.extract.encoder import Encoder, Network
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.runtime.devices import Device


class AudioEncoder(Encoder):
    """A Whisper, wav2vec2-style or AST checkpoint. A long sound is the mean of its windows."""

    kinds = ("audio",)

    checkpoint: str | None = "openai/whisper-tiny"
    pad: bool = False
    """Whether Whisper gets each window padded to 30 s, as when it transcribes. Far slower."""

    def load(self, folder: Path | None, device: Device) -> Network:
        from trustfuse.extract.networks.audio import AudioNetwork

        return AudioNetwork(Checkpoint(folder, self.checkpoint), device, self.pad)
