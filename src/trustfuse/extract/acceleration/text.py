"""Running a text model on batches of like length, so that little of the work is padding."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.extract.acceleration.linear import for_inference
from trustfuse.extract.acceleration.windows import Windows
from trustfuse.extract.runtime.devices import Device

# On a CPU, enough rows for full-speed products whose activations still fit the cache.
_CPU_TOKENS = 320
_GPU_TOKENS = 32_768

Embed = Callable[[Windows], Tensor]
"""Gives (windows, width) float32."""


def length_batches(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Positions, longest first, in batches that hold at most `tokens` once padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch, order = np.split(order, [max(1, tokens // lengths[order[0]])])
        yield batch


def pooled_states(
    model: nn.Module, device: Device, pool: Callable[[Tensor, Tensor], Tensor]
) -> Embed:
    """`pool` is given the last hidden states and the mask of real tokens."""
    model = for_inference(model, device)
    # RoBERTa numbers positions by telling real tokens from its own padding id.
    padding = getattr(model.config, "pad_token_id", None) or 0
    tokens = _CPU_TOKENS if device.is_cpu else _GPU_TOKENS

    def embed(windows: Windows) -> Tensor:
        batches = list(length_batches(windows.lengths, tokens))
        vectors = []
        for batch in batches:
            ids, mask = (t.to(device.name) for t in windows.padded(batch, padding))
            output = model(input_ids=ids, attention_mask=mask.long())
            vectors.append(pool(output.last_hidden_state, mask))
        return torch.cat(vectors)[np.argsort(np.concatenate(batches))]

    return embed
