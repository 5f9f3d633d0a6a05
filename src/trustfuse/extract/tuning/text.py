"""Running a text model on batches of like length, so that little of the work is padding."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.extract.devices import Device
from trustfuse.extract.tuning.linear import for_inference

# On a CPU, enough rows for full-speed products whose activations still fit the cache.
_CPU_TOKENS = 320
_GPU_TOKENS = 32_768

Embed = Callable[[Sequence[list[int]]], Tensor]
"""Maps windows of token ids to (windows, width) float32."""


def length_batches(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Positions, longest first, in batches that hold at most `tokens` once padded."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        size = max(1, tokens // lengths[order[start]])
        yield order[start : start + size]
        start += size


def padded(windows: Sequence[list[int]], padding: int, length: int = 0) -> tuple[Tensor, Tensor]:
    """Token ids, at least `length` a row, and a mask of the real ones."""
    lengths = np.fromiter(map(len, windows), np.int64)
    mask = np.arange(max(length, lengths.max())) < lengths[:, None]
    ids = np.full(mask.shape, padding)
    ids[mask] = np.fromiter(chain.from_iterable(windows), np.int64)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def pooled_states(
    model: nn.Module, device: Device, pool: Callable[[Tensor, Tensor], Tensor]
) -> Embed:
    """`pool` is given the last hidden states and the mask of real tokens."""
    model = for_inference(model, device)
    # RoBERTa numbers positions by telling real tokens from its own padding id.
    padding = getattr(model.config, "pad_token_id", None) or 0
    tokens = _CPU_TOKENS if device.is_cpu else _GPU_TOKENS

    def embed(windows: Sequence[list[int]]) -> Tensor:
        batches = list(length_batches(list(map(len, windows)), tokens))
        vectors = []
        for batch in batches:
            ids, mask = (t.to(device.name) for t in padded([windows[n] for n in batch], padding))
            output = model(input_ids=ids, attention_mask=mask.long())
            vectors.append(pool(output.last_hidden_state, mask))
        return torch.cat(vectors)[np.argsort(np.concatenate(batches))]

    return embed
