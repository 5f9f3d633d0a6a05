"""Turning tasks into latents, on as many cores and GPUs as there are."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from trustfuse.core.errors import UserError
from trustfuse.core.parallel import (
    can_fork,
    forked_map,
    processors,
    threaded_map,
)
from trustfuse.core.torch_settings import fast_products
from trustfuse.data.digests import Digester
from trustfuse.extract.runtime.batches import (
    Decoded,
    Encoded,
    Item,
    Outcome,
    Piece,
    cut,
    decode,
    outcome_of,
    pieces,
)
from trustfuse.extract.runtime.devices import Device, available_devices
from trustfuse.extract.runtime.engine import Engine
from trustfuse.extract.selection import EncoderSpec

_MOST_DECODERS = 16
_PIECES_WORTH_FORKING = 8


def cores() -> int:
    """As many as torch would use, so that OMP_NUM_THREADS is honoured."""
    import torch

    return torch.get_num_threads()


@contextmanager
def sharing_cores(threads: int | None) -> Iterator[Callable[[], None] | None]:
    """Yield what each of `threads` threads must call to take only its share of the cores."""
    if threads is None:
        yield None
        return
    import torch

    total = cores()
    try:
        yield lambda: torch.set_num_threads(max(1, total // threads))
    finally:
        torch.set_num_threads(total)


class Worker:
    """On a CPU every core decodes and encodes its own batch, so no layer waits for another core.

    A GPU is faster than Python's threads can decode, so processes feed it where that is possible.
    """

    def __init__(
        self,
        choice: EncoderSpec,
        folder: Path | None,
        exact: bool,
        digester: Digester | None = None,
    ) -> None:
        """With a `digester`, a file that changes during the run stops it."""
        self._choice, self._digester = choice, digester
        uses_torch = choice.encoder.uses_torch
        devices = available_devices() if uses_torch else [Device()]
        devices = [device.with_int8() if choice.int8 else device for device in devices]
        self._gpus = 0 if devices[0].is_cpu else len(devices)
        self._shares_cores = uses_torch and not self._gpus
        self._engine = Engine(choice, folder, [d.exact() if exact else d for d in devices])
        self._network = self._engine.network
        most = _MOST_DECODERS * len(devices)
        self._decoders = cores() if self._shares_cores else min(processors(), most)

    def run_all(self, items: Sequence[Item]) -> Generator[Outcome, None, None]:
        """In a fixed order, so that the same inputs give the same pack."""
        # Tokenising twice is nothing beside a CPU's model time, but would keep a GPU waiting.
        lengths = None if self._gpus else self._network.lengths
        tasks = list(cut(items, self._network.batch_size, self._gpus or self._decoders, lengths))
        threads = min(self._decoders, len(tasks))
        if self._gpus and self._network.decodes_in_forks and can_fork() and not _has_rows(items):
            by_task = [self._pieces(task) for task in tasks]
            if sum(map(len, by_task)) >= _PIECES_WORTH_FORKING:
                yield from self._run_forked(tasks, by_task)
                return
        if threads <= 1:
            yield from map(self.run, tasks)
            return
        shared = threads if self._shares_cores else None
        with sharing_cores(shared) as take_share, fast_products(self._shares_cores):
            yield from threaded_map(self.run, tasks, threads, take_share)

    def run(self, task: Sequence[Item]) -> Outcome:
        own = self._pieces(task)
        return self._finish(task, own, (self._encode(decode(self._network, p)) for p in own))

    def _run_forked(self, tasks: list[list[Item]], by_task: list[list[Piece]]) -> Iterator[Outcome]:
        decoder = partial(decode, self._network)
        decoded = forked_map(decoder, list(chain.from_iterable(by_task)), self._decoders)
        encoded = threaded_map(self._encode, decoded, 2 * self._gpus)
        with closing(decoded), closing(encoded):
            for task, own in zip(tasks, by_task, strict=True):
                yield self._finish(task, own, encoded)

    def _pieces(self, task: Sequence[Item]) -> list[Piece]:
        return list(pieces(task, self._network.batch_size))

    def _encode(self, decoded: Decoded) -> Encoded:
        return self._engine.encode(decoded.views), decoded.unreadable

    def _finish(
        self, task: Sequence[Item], own: list[Piece], encoded: Iterable[Encoded]
    ) -> Outcome:
        """Takes from `encoded` only as many as the task has pieces."""
        done = zip(own, encoded, strict=False)
        outcome = outcome_of(done, self._engine.exact, self._choice)
        self._require_unchanged(task)
        return outcome

    def _require_unchanged(self, task: Sequence[Item]) -> None:
        if self._digester and (on_disk := [item for item in task if item.on_disk]):
            now = self._digester.inputs([item.sources for item in on_disk]).values
            for item, digest in zip(on_disk, now, strict=True):
                if digest != item.digest:
                    raise UserError(
                        f"{item.sources[0].location} changed or vanished while it was being "
                        "encoded. Run `dvc repro` again; finished rows are kept."
                    )


def _has_rows(items: Sequence[Item]) -> bool:
    """Threads share one unpacked copy of an array file, where each process would need its own."""
    return any(s.selector and "row" in s.selector for item in items for s in item.sources)
