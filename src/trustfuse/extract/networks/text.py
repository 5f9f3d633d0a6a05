"""The loaded text encoder."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from trustfuse.core.samples import Source
from trustfuse.data.media.texts import read_text
from trustfuse.extract.acceleration.integers import quantise
from trustfuse.extract.acceleration.linear import for_inference
from trustfuse.extract.acceleration.text import Embed, pooled_states
from trustfuse.extract.acceleration.windows import Windows
from trustfuse.extract.encoder import Network
from trustfuse.extract.networks.batches import by_size
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.pretrained import load_pretrained, unit_length
from trustfuse.extract.networks.probes import PROBE_TEXTS
from trustfuse.extract.networks.tokens import Windower
from trustfuse.extract.runtime.devices import Device

# These bound memory, however long the texts of one batch are.
_CHARACTERS_TO_RANK = 2048
_CHARACTERS_AT_ONCE = 1 << 20
_LONGEST_WINDOW = 1 << 15
_JOINT_WINDOWS_AT_ONCE = {True: 16, False: 256}


class TextNetwork(Network):
    decodes_in_forks = True

    def __init__(self, checkpoint: Checkpoint, device: Device, pooling: str, window: int) -> None:
        self._is_joint = checkpoint.is_joint
        self.batch_size = 256 if device.is_cpu else 2048
        with checkpoint.loading("a text encoder"):
            model = load_pretrained(checkpoint)
            if not self._is_joint and model.main_input_name != "input_ids":
                raise ValueError(f"a {model.config.model_type} model does not take text")
            self._windower = Windower(checkpoint, min(window, _positions(model)))
            if self._is_joint:
                self._embed = _joint(model, device, self._windower.padding)
            else:
                self._embed = _plain(model, device, pooling)
        if device.int8:
            quantise(model, lambda: self.encode(self.arrange(PROBE_TEXTS)))

    def view(self, source: Source) -> str:
        return read_text(source)

    def arrange(self, views: Sequence[str]) -> Windows:
        found: dict[int, list[list[int]]] = {}
        for group in by_size([len(text) for text in views], _CHARACTERS_AT_ONCE):
            found.update(zip(group, self._windower.windows([views[n] for n in group]), strict=True))
        return Windows.of([found[n] for n in range(len(views))])

    def encode(self, views: Any) -> np.ndarray:
        rows = self._embed(views).cpu()
        if len(rows) > len(views):
            rows = torch.segment_reduce(rows, "mean", lengths=torch.from_numpy(views.counts))
        return (unit_length(rows) if self._is_joint else rows).numpy()

    def lengths(self, texts: Sequence[str]) -> Sequence[int]:
        # These have not been through `view`, so they may still hold lone surrogates.
        starts = [text[:_CHARACTERS_TO_RANK].encode(errors="replace").decode() for text in texts]
        return [sum(map(len, windows)) for windows in self._windower.windows(starts)]

    def probe(self) -> Sequence[str]:
        return PROBE_TEXTS


def _positions(model: Any) -> int:
    """The longest sequence that the model has position embeddings for."""
    config = getattr(model.config, "text_config", model.config)
    positions = getattr(config, "max_position_embeddings", -1)
    # RoBERTa and its kin number positions from just after the padding token's id.
    skipped = getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1
    return positions - skipped if positions > 0 else _LONGEST_WINDOW


def _plain(model: Any, device: Device, pooling: str) -> Embed:
    if hasattr(model, "decoder"):  # Encoder-only T5 checkpoints load as whole models too.
        model = model.get_encoder()
    pooler = torch.nn.Identity()
    if pooling == "pooler":
        if not isinstance(getattr(model, "pooler", None), torch.nn.Module):
            raise ValueError("it has no trained pooler; set `pooling` to mean or cls")
        pooler = copy.deepcopy(model.pooler).to(device.name)

    def pool(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if pooling != "mean":
            return pooler(states[:, :1].float()).flatten(1)
        real = states.masked_fill(~mask[..., None], 0)
        return real.sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)

    return pooled_states(model, device, pool)


def _joint(model: Any, device: Device, padding: int) -> Embed:
    del model.vision_model
    for_inference(model, device)
    # SigLIP was trained on fully padded texts and pools the last position. CLIP attends only
    # backwards and pools the end token, so padding changes nothing. Neither takes a mask.
    fixed = _positions(model) if model.config.model_type == "siglip" else 0
    step = _JOINT_WINDOWS_AT_ONCE[device.is_cpu]

    def embed(windows: Windows) -> torch.Tensor:
        order, vectors = np.argsort(windows.lengths, kind="stable"), []
        for batch in np.split(order, range(step, len(order), step)):
            ids = windows.padded(batch, padding, fixed)[0].to(device.name)
            vectors.append(unit_length(model.get_text_features(input_ids=ids).pooler_output))
        return torch.cat(vectors)[np.argsort(order)]

    return embed
