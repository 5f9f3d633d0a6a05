"""Timing rivals side by side. They take turns, so a machine that drifts slows them all."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Job = Callable[[], object]


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def fastest(settings: Mapping[str, Callable[[T], object]], trial: T) -> str:
    """The better of two timings each, of which the first also warms it up."""
    times = {
        name: min(seconds(lambda job=job: job(trial)) for _ in range(2))
        for name, job in settings.items()
    }
    return min(times, key=times.get)


@dataclass
class Race:
    work: str
    items: int
    times: dict[str, list[float]]

    @classmethod
    def run(cls, work: str, items: int, jobs: Mapping[str, Job], rounds: int) -> "Race":
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for turn in range(rounds):
            for name in list(jobs)[:: -1 if turn % 2 else 1]:
                times[name].append(seconds(jobs[name]))
        race = cls(work, items, times)
        print(f"\n{work}, a second: " + "; ".join(f"{n} {race.shown(n)}" for n in jobs))
        return race

    def rate(self, name: str) -> float:
        return self.items / statistics.median(self.times[name])

    def shown(self, name: str) -> str:
        return f"{float(f'{self.rate(name):.3g}'):,g}"

    def report(self, ours: str, *peers: str) -> None:
        """A table row against the fastest of `peers`: the median and range of the ratios."""
        peer = max(peers, key=self.rate)
        ratios = [
            theirs / own for theirs, own in zip(self.times[peer], self.times[ours], strict=True)
        ]
        print(
            f"| {self.work}, {ours} | {self.shown(ours)} | {peer} | {self.shown(peer)} | "
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )
