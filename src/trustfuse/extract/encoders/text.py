"""Texts, through a transformers checkpoint."""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from trustfuse.core.samples import Source
from trustfuse.data.media.texts import read_text
from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.encoder import Encoder, Network
from trustfuse.extract.encoders._probes import PROBE_TEXTS
from trustfuse.extract.runtime.devices import Device

if TYPE_CHECKING:
    from torch import Tensor

    from trustfuse.extract.encoders._tokens import Windows

# These bound memory, however long the texts of one batch are.
_CHARACTERS_TO_RANK = 2048
_CHARACTERS_AT_ONCE = 1 << 20
_LONGEST_WINDOW = 1 << 15

_Embed = Callable[["Tensor", "Tensor"], "Tensor"]
"""Maps padded ids and the mask of real tokens to (windows, width) float32."""


class TextEncoder(Encoder):
    """Any transformers text checkpoint. A long text is the mean of its windows."""

    kinds = ("text",)
    has_int8 = True

    checkpoint: str | None = "google-bert/bert-base-uncased"
    pooling: Literal["mean", "cls", "pooler"] = "mean"
    """Over the last hidden states. A joint image-text checkpoint always pools in its own way."""
    window: int = Field(default=512, ge=8)
    """The most tokens in one window, where the checkpoint allows as many."""

    def load(self, folder: Path | None, device: Device) -> Network:
        return TextNetwork(Checkpoint(folder, self.checkpoint), device, self.pooling, self.window)


class TextNetwork(Network):
    decodes_in_forks = True

    def __init__(self, checkpoint: Checkpoint, device: Device, pooling: str, window: int) -> None:
        from trustfuse.extract.acceleration.int8 import quantise_linear_layers
        from trustfuse.extract.encoders._loading import load_pretrained
        from trustfuse.extract.encoders._tokens import WindowTokenizer

        self._device, self._is_joint = device, checkpoint.is_joint
        self.batch_size = 256 if device.is_cpu else 2048
        with checkpoint.loading("a text encoder"):
            model = load_pretrained(checkpoint)
            if not self._is_joint and model.main_input_name != "input_ids":
                raise ValueError(f"a {model.config.model_type} model does not take text")
            self._tokenizer = WindowTokenizer(checkpoint, min(window, _positions(model)))
            if self._is_joint:
                self._embed, self._padding = _joint(model, device), self._tokenizer.padding
            else:
                # RoBERTa numbers positions by telling real tokens from its own padding id.
                self._padding = getattr(model.config, "pad_token_id", None) or 0
                self._embed = _pooled(model, device, pooling)
        # SigLIP was trained on fully padded texts, and pools the last position.
        self._least = _positions(model) if model.config.model_type == "siglip" else 0
        if device.int8:
            quantise_linear_layers(model, lambda: self.encode(self.arrange(PROBE_TEXTS)))

    def view(self, source: Source) -> str:
        return read_text(source)

    def arrange(self, views: Sequence[str]) -> "Windows":
        from trustfuse.extract.encoders._tokens import Windows

        found: dict[int, list[list[int]]] = {}
        for group in _by_size([len(text) for text in views], _CHARACTERS_AT_ONCE):
            windows = self._tokenizer.windows([views[n] for n in group])
            found.update(zip(group, windows, strict=True))
        return Windows.of([found[n] for n in range(len(views))])

    def encode(self, views: Any) -> np.ndarray:
        import torch

        from trustfuse.extract.encoders._loading import unit_length
        from trustfuse.extract.encoders._tokens import embed_windows

        rows = embed_windows(views, self._embed, self._device, self._padding, self._least).cpu()
        if len(rows) > len(views):
            rows = torch.segment_reduce(rows, "mean", lengths=torch.from_numpy(views.counts))
        return (unit_length(rows) if self._is_joint else rows).numpy()

    def lengths(self, texts: Sequence[str]) -> Sequence[int]:
        # These have not been through `view`, so they may still hold lone surrogates.
        starts = [text[:_CHARACTERS_TO_RANK].encode(errors="replace").decode() for text in texts]
        return [sum(map(len, windows)) for windows in self._tokenizer.windows(starts)]

    def probe(self) -> Sequence[str]:
        return PROBE_TEXTS


def _positions(model: Any) -> int:
    """The longest sequence that the model has position embeddings for."""
    config = getattr(model.config, "text_config", model.config)
    positions = getattr(config, "max_position_embeddings", -1)
    # RoBERTa and its kin number positions from just after the padding token's id.
    skipped = getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1
    return positions - skipped if positions > 0 else _LONGEST_WINDOW


def _pooled(model: Any, device: Device, pooling: str) -> _Embed:
    import torch

    from trustfuse.extract.acceleration.linear import for_inference

    if hasattr(model, "decoder"):  # Encoder-only T5 checkpoints load as whole models too.
        model = model.get_encoder()
    pooler = torch.nn.Identity()
    if pooling == "pooler":
        if not isinstance(getattr(model, "pooler", None), torch.nn.Module):
            raise ValueError("it has no trained pooler; set `pooling` to mean or cls")
        pooler = copy.deepcopy(model.pooler).to(device.name)
    for_inference(model, device)

    def embed(ids: "Tensor", mask: "Tensor") -> "Tensor":
        states = model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        if pooling != "mean":
            return pooler(states[:, :1].float()).flatten(1)
        real = states.masked_fill(~mask[..., None], 0)
        return real.sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)

    return embed


def _joint(model: Any, device: Device) -> _Embed:
    from trustfuse.extract.acceleration.linear import for_inference
    from trustfuse.extract.encoders._loading import unit_length

    del model.vision_model
    for_inference(model, device)
    # SigLIP was trained without a mask. CLIP attends only backwards and pools the end token, so
    # it needs none.
    return lambda ids, _: unit_length(model.get_text_features(input_ids=ids).pooler_output)


def _by_size(sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions from the smallest up, in groups whose sizes add up to `budget` at most.

    Anything larger than the budget is a group of its own.
    """
    group: list[int] = []
    total = 0
    for position in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and total + sizes[position] > budget:
            yield group
            group, total = [], 0
        group.append(position)
        total += sizes[position]
    if group:
        yield group
