"""Keeping a few pieces of work under way, with their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
Handle = TypeVar("Handle")

AHEAD = 2
"""For each worker, how many pieces are under way or waiting to be read."""


def in_order(
    items: Iterable[T], submit: Callable[[T], Handle], result: Callable[[Handle], R], workers: int
) -> Iterator[R]:
    under_way: deque[Handle] = deque()
    for item in items:
        under_way.append(submit(item))
        if len(under_way) >= AHEAD * workers:
            yield result(under_way.popleft())
    while under_way:
        yield result(under_way.popleft())


def threaded_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    initializer: Callable[[], None] | None = None,
) -> Generator[R, None, None]:
    pool = ThreadPoolExecutor(threads, initializer=initializer)
    try:
        yield from in_order(items, lambda item: pool.submit(function, item), Future.result, threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
