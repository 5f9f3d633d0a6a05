"""Cutting texts into windows of tokens that a model can take."""

import math
from collections.abc import Sequence
from itertools import pairwise

from transformers import AutoTokenizer

from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.pretrained import LOCAL


class Windower:
    def __init__(self, checkpoint: Checkpoint, most: int) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, **LOCAL)
        # Without its vocabulary files a tokenizer still loads, and finds every word unknown.
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
        self.size: int = min(most, self._tokenizer.model_max_length)
        self.padding: int = self._tokenizer.pad_token_id or 0
        (bare,), framed = self._tokenize(["a"]), self._tokenizer("a")["input_ids"]
        start = framed.index(bare[0])
        self._opening, self._closing = framed[:start], framed[start + len(bare) :]

    def windows(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """Each text as the fewest windows of equal length, each with its special tokens."""
        return [self._cut(tokens) for tokens in self._tokenize(texts)]

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Safe in threads: only a first call, as in `__init__`, changes the tokenizer's state."""
        return self._tokenizer(
            list(texts),
            add_special_tokens=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def _cut(self, tokens: list[int]) -> list[list[int]]:
        room = self.size - len(self._opening) - len(self._closing)
        count = max(1, math.ceil(len(tokens) / room))
        edges = (len(tokens) * part // count for part in range(count + 1))
        return [
            [*self._opening, *tokens[start:end], *self._closing] or [self.padding]
            for start, end in pairwise(edges)
        ]
