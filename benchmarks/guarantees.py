"""Whether the promises hold, and how many rows they let through.

    python benchmarks/guarantees.py resplit PROJECT... [--resplits 8]
    python benchmarks/guarantees.py simulate [--draws 400]
    python benchmarks/guarantees.py fit [--draws 40]

`resplit` deals a project's groups into new splits, and trains `trust` on each with the defaults.
`simulate` tests the bounds on simulated heads whose true rates are known. `fit` does so from end to
end: it trains `trust` on generated rows, and takes the truth from many new ones.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from populations import POPULATIONS, WAYS, simulate
from resplits import resplits

from trustfuse.core import predictions
from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.project import Project
from trustfuse.core.rows import Task
from trustfuse.evaluate.perturbations import shuffle
from trustfuse.fuse.model import Model
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method

SETTINGS = TrainSettings(seeds=(0,))
_TRUTH_ROWS = 10_000
_GENERATED = {
    "200 rows": {"groups": 200},
    "80 rows, 6 copies each": {"groups": 80, "copies": 6},
    "12 unequal groups": {"groups": 12, "size": 25, "effect": 0.5},
    "300 rows, 8 of a rare class": {"groups": 300, "rare": 0.027},
}


def resplit(folders: list[str], count: int) -> None:
    _row("", "Accepted", "Error", "Over the limit", "Hindsight", "Coverage", "Flagged", "Shuffled")
    for folder in folders:
        project = Project.open(folder)
        found = []
        for dealt, new_test in resplits(project, count):
            (model,) = train_method("trust", None, dealt, SETTINGS)
            mixed = model.decide(shuffle(new_test, 0)[1].latents).accepted.mean()
            found.append([*_measured(model, new_test), mixed])
        _row(project.root.name, *_means(found))


def _measured(model: Model, rows: Examples) -> list[float]:
    decisions, limit = model.decide(rows.latents), SETTINGS.max_error
    wrong = predictions.wrong(decisions.prediction.probs, rows.targets)
    error = wrong[decisions.accepted].mean() if decisions.accepted.any() else np.nan
    running = wrong[np.argsort(-decisions.confidence)].cumsum() / np.arange(1, len(rows) + 1)
    hindsight = (np.flatnonzero(running <= limit).max(initial=-1) + 1) / len(rows)
    covered = predictions.covered(decisions.label_sets, rows.targets)
    shares = decisions.accepted, error, error > limit, hindsight, covered, decisions.flagged
    return [float(np.mean(share)) for share in shares]


def simulated(draws: int) -> None:
    _row("", *(f"{way}: broken, accepted, coverage, too many flags" for way in WAYS))
    for name, population in POPULATIONS.items():
        found = (simulate(population, way, draws) for way in WAYS)
        shares = ((f.broken, f.accepted, f.coverage, f.too_many_flags) for f in found)
        _row(name, *(", ".join(f"{share:.1%}" for share in each) for each in shares))


def fitted(draws: int) -> None:
    _row("", "Accepted", "Error", "Broken", "Hindsight", "Coverage", "Flagged")
    for name, kind in _GENERATED.items():
        rng = np.random.default_rng(0)
        truth = _generated(rng, **(kind | {"groups": _TRUTH_ROWS, "size": 0, "copies": 1}))
        found = []
        for _ in range(draws):
            data = TrainingData(*_three_splits(_generated(rng, **kind)))
            found.append(_measured(train_method("trust", None, data, SETTINGS)[0], truth))
        _row(name, *_means(found))


def _generated(
    rng: np.random.Generator,
    groups: int,
    size: int = 0,
    effect: float = 0.0,
    copies: int = 1,
    rare: float = 1 / 3,
) -> Examples:
    """Two noisy views of three classes. Each group has its own offset and amount of noise."""
    sizes = np.ceil(size * rng.lognormal(0, 0.8, groups)).astype(int).clip(min=1)
    members = np.repeat(np.arange(groups), sizes)
    targets = rng.choice(3, len(members), p=[(1 - rare) / 2, (1 - rare) / 2, rare])
    noise = rng.lognormal(0, effect / 2, (groups, 1))[members]
    values = {}
    for name in ("first", "second"):
        offsets = effect * rng.normal(size=(groups, 8))[members]
        features = 1.4 * np.eye(3, 8)[targets] + offsets + noise * rng.normal(size=offsets.shape)
        values[name] = features.astype(np.float32)
    latents = Latents(values, dict.fromkeys(values, np.ones(len(members), bool)))
    rows = Examples(Task(("a", "b", "c")), latents, targets, members, members)
    rows = rows.take(np.repeat(np.arange(len(rows)), copies))
    return replace(rows, ids=np.arange(len(rows)).astype(str))


def _three_splits(rows: Examples) -> Iterator[Examples]:
    for part in np.split(np.arange(10), [1, 2])[::-1]:
        yield rows.take(np.flatnonzero(np.isin(rows.groups % 10, part)))


def _means(found: list[list[float]]) -> list[str]:
    return [f"{mean:.1%}" for mean in np.nanmean(found, axis=0)]


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for word, run, count in (
        ("resplit", resplit, 8),
        ("simulate", simulated, 400),
        ("fit", fitted, 40),
    ):
        command = commands.add_parser(word)
        command.set_defaults(run=run)
        if run is resplit:
            command.add_argument("--resplits", dest="count", type=int, default=count)
            command.add_argument("folders", metavar="PROJECT", nargs="+")
        else:
            command.add_argument("--draws", type=int, default=count)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
