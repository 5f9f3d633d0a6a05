"""Cutting texts into windows of tokens, and running a model on batches of like length."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, takewhile
from typing import Any, Self
from unicodedata import category, normalize

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer

from trustfuse.core.errors import UserError
from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.encoders._loading import LOCAL
from trustfuse.extract.runtime.devices import Device
from trustfuse.extract.text_recipe import TextRecipe

# On a CPU, enough rows for full-speed products whose activations still fit the cache.
_CPU_TOKENS = 320
_GPU_TOKENS = 32_768
_SPACE = "\u0120"
"""Byte-level tokenizers write a space as this letter."""
_INVISIBLE = {"Zs", "Zl", "Zp", "Cc", "Cf", "Mn", "Mc", "Me"}


class WindowTokenizer:
    def __init__(self, checkpoint: Checkpoint, recipe: TextRecipe, most: int) -> None:
        """A window holds at most `most` tokens."""
        self._tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, **LOCAL)
        # Without its vocabulary files a tokenizer still loads, and finds every word unknown.
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
        self._recipe, self._unknown = recipe, self._tokenizer.unk_token_id
        self.padding: int = self._tokenizer.pad_token_id or 0
        (bare,), framed = self._tokenize(["a"]), self._tokenizer("a")["input_ids"]
        start = framed.index(bare[0])
        self._opening, self._closing = framed[:start], framed[start + len(bare) :]
        (self._prompt,) = self._tokenize([recipe.prompt])
        # A recipe's own length overrides the tokenizer's, as in sentence-transformers.
        size = most if recipe.window else min(most, self._tokenizer.model_max_length)
        self._room = size - len(self._opening) - len(self._closing)
        if self._room <= len(self._prompt):
            raise UserError(
                f"The prompt of '{checkpoint.name}' fills a whole window of {size} tokens. Shorten "
                "`prompt` or raise `window`, under extract.encoders in params.yaml."
            )

    @property
    def unpooled(self) -> int:
        """How many leading tokens of each window stay out of the pooling."""
        if self._recipe.pools_prompt or not self._prompt:
            return 0
        return len(self._opening) + len(self._prompt) + len(self._closing[:-1])

    def windows(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """Each text as the fewest windows of equal length, each with prompt and special tokens."""
        prompted = [self._recipe.prompt + text for text in texts]
        return [self._cut(tokens) for tokens in self._tokenize(prompted)]

    def reads(self, text: str) -> bool:
        """Whether known tokens spell at least half of the text.

        Characters are counted, since one unknown token may stand for a whole sentence.
        """
        (tokens,) = self._tokenize([text])
        if self._unknown not in tokens:
            return bool(tokens)
        known = self._tokenizer.decode([token for token in tokens if token != self._unknown])
        return 2 * _visible(known) >= _visible(text)

    def statistics(self, windows: "Windows") -> np.ndarray:
        """(texts, 6) float32: how a text breaks into tokens, which a model's states hide.

        Scrambled words break into many short tokens, and most tokenizers number rare ones last.
        """
        distinct, positions = np.unique(windows.ids, return_inverse=True)
        spelt = self._tokenizer.convert_ids_to_tokens(distinct.tolist())
        letters = np.array([sum(map(str.isalpha, (s or "").lstrip(_SPACE))) for s in spelt])
        texts = np.repeat(np.repeat(np.arange(len(windows)), windows.counts), windows.lengths)
        own = ~np.isin(windows.ids, [*self._opening, *self._closing])
        texts, ids, letters = texts[own], windows.ids[own], letters[positions[own]]
        _, firsts = np.unique(texts * (distinct[-1] + 1) + ids, return_index=True)
        is_new = np.isin(np.arange(len(ids)), firsts)
        counts = np.bincount(texts, minlength=len(windows)).clip(min=1)
        each = np.log1p(letters), letters == 0, (letters > 0) & (letters < 3), np.log1p(ids), is_new
        means = [np.bincount(texts, values, len(windows)) / counts for values in each]
        return np.column_stack([*means, np.log(counts)]).astype(np.float32)

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Safe in threads: only a first call, as in `__init__`, changes the tokenizer's state."""
        return self._tokenizer(
            [text.lower() if self._recipe.lower_case else text for text in texts],
            add_special_tokens=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def _cut(self, tokens: list[int]) -> list[list[int]]:
        # The prompt's last token may have merged with the text's first.
        shared = sum(1 for _ in takewhile(bool, map(operator.eq, self._prompt, tokens)))
        opening, tokens = self._opening + tokens[:shared], tokens[shared:]
        count = max(1, math.ceil(len(tokens) / (self._room - shared)))
        edges = (len(tokens) * part // count for part in range(count + 1))
        return [
            [*opening, *tokens[start:end], *self._closing] or [self.padding]
            for start, end in pairwise(edges)
        ]


def _visible(text: str) -> int:
    """Without spaces, accents and joiners, which tokenizers drop or split off."""
    return sum(category(each) not in _INVISIBLE for each in normalize("NFC", text))


@dataclass(frozen=True, eq=False)
class Windows(Sequence[Any]):
    """The token ids of many texts in flat arrays, which cost a GPU's thread next to no Python."""

    ids: np.ndarray
    lengths: np.ndarray
    """Of each window, in tokens."""
    counts: np.ndarray
    """Of each text, in windows."""

    @classmethod
    def of(cls, texts: Sequence[list[list[int]]]) -> Self:
        windows = list(chain.from_iterable(texts))
        columns = chain.from_iterable(windows), map(len, windows), map(len, texts)
        return cls(*(np.fromiter(column, np.int64) for column in columns))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, texts: Any) -> "Windows":
        """A slice of the texts."""
        first, last = (self.counts[:end].sum() for end in texts.indices(len(self))[:2])
        ids = self.ids[self._starts[first] : self._starts[last]]
        return Windows(ids, self.lengths[first:last], self.counts[texts])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def padded(self, windows: np.ndarray, padding: int, least: int = 0) -> tuple[Tensor, Tensor]:
        """Those windows' ids, in rows of at least `least`, and a mask of the real ones."""
        lengths = self.lengths[windows, None]
        places = np.arange(max(least, lengths.max()))
        ids = self.ids.take(self._starts[windows, None] + places, mode="clip")
        mask = places < lengths
        return torch.from_numpy(np.where(mask, ids, padding)), torch.from_numpy(mask)


def length_batches(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Positions, longest first, in batches that hold at most `tokens` once padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch, order = np.split(order, [max(1, tokens // lengths[order[0]])])
        yield batch


def embed_windows(
    windows: Windows,
    embed: Callable[[Tensor, Tensor], Tensor],
    device: Device,
    padding: int,
    least: int = 0,
) -> Tensor:
    """Each window's vector, in order. `embed` is given padded ids and the mask of real tokens."""
    tokens = _CPU_TOKENS if device.is_cpu else _GPU_TOKENS
    batches = list(length_batches(np.maximum(windows.lengths, least), tokens))
    vectors = [
        embed(*(t.to(device.name) for t in windows.padded(batch, padding, least)))
        for batch in batches
    ]
    return torch.cat(vectors)[np.argsort(np.concatenate(batches))]
