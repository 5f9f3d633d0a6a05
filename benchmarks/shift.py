"""What the check of a batch does to clean and to shifted rows, and what recalibrating regains.

    python benchmarks/shift.py resplits PROJECT [--resplits 5]
    python benchmarks/shift.py simulated [--resplits 5]
    python benchmarks/shift.py test PROJECT [--draws 200]

`resplits` trains `trust` on some of the groups outside the test split, and makes batches of the
others. `simulated` makes clean batches of up to 5,000 rows. `test` reports on the test rows.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from margins import joined
from sklearn.cluster import KMeans

from trustfuse.core import predictions
from trustfuse.core.latents import DamagedCopies, Examples, Latents, TrainingData
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.core.rows import TEST, Task
from trustfuse.core.sampling import row_uniforms
from trustfuse.fuse.decisions.drift import FEWEST_ROWS, sample_rows
from trustfuse.fuse.decisions.layer import DecisionLayer
from trustfuse.fuse.decisions.recalibration import recalibrated
from trustfuse.fuse.decisions.shift import check_batch
from trustfuse.fuse.model import Model
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.store.index import Index

SIZES = (30, 100, 300, 1000, 5000)
BATCHES_OF_A_SIZE = 10
SAMPLE_ROWS = 150
FITTED = 0.6


def fit(data: TrainingData) -> Model:
    return train_method("trust", None, data, TrainSettings(seeds=(0,)))[0]


def outcome(model: Model, rows: Examples, *, with_groups: bool = True) -> dict[str, float]:
    decisions, sample = model.decide(rows.latents), rows.latents.take(sample_rows(len(rows)))
    check = check_batch(model.decisions, decisions, sample, rows.groups if with_groups else None)
    wrong = predictions.wrong(decisions.prediction.probs, rows.targets)
    found = {"drift": bool(check.signs), "affected": check.withheld.any()}
    kept = decisions.accepted & ~check.withheld
    for name, accepted in (("alone", decisions.accepted), ("checked", kept)):
        found[f"accepted {name}"] = accepted.mean()
        found[f"wrong {name}"] = (wrong & accepted).mean()
        limit = model.decisions.settings.max_error
        found[f"over {name}"] = wrong[accepted].sum() > limit * accepted.sum()
    return found | {"half accepted": kept.mean() >= 0.5}


def show(found: Iterable[tuple[str, dict[str, float]]]) -> None:
    """Means in percent. The error is that of all the batches' accepted rows together."""
    outcomes = defaultdict(list)
    for name, each in found:
        outcomes[name].append(each)
    table = pd.DataFrame({k: pd.DataFrame(v).astype(float).mean() for k, v in outcomes.items()}).T
    for name in ("alone", "checked"):
        table[f"wrong {name}"] /= table[f"accepted {name}"]
    table = (100 * table).round(1).rename(columns=lambda name: name.replace("wrong", "error"))
    print(table.assign(batches=list(map(len, outcomes.values()))).to_string())


def random_groups(rows: Examples, size: int, rng: np.random.Generator) -> Examples:
    """The first `size` rows, with the groups in a random order."""
    keys = row_uniforms(rows.groups, int(rng.integers(2**31)))
    return rows.take(np.lexsort([rng.random(len(rows)), keys])[:size])


def recalibrate(model: Model, rows: Examples, rng: np.random.Generator) -> dict[str, float]:
    order = rng.permutation(len(rows))
    calibration = recalibrated(model.decisions, model.predict, rows.take(order[:SAMPLE_ROWS]))
    layer = DecisionLayer(model.decisions.ood_scorer, calibration)
    return outcome(replace(model, decisions=layer), rows.take(order[SAMPLE_ROWS:]))


def shifted(pool: Examples, rng: np.random.Generator) -> Iterator[tuple[str, Examples]]:
    for number in np.unique(pool.targets):
        yield "one class", pool.take(np.flatnonzero(pool.targets == number))
    for name, values in pool.latents.values.items():
        clusters = KMeans(3, n_init=1, random_state=0).fit_predict(np.nan_to_num(values))
        for number in range(3):
            yield "one cluster", pool.take(np.flatnonzero(clusters == number))
        values = {**pool.latents.values, name: rng.permutation(values)}
        yield "shuffled", replace(pool, latents=replace(pool.latents, values=values))


def one_resplit(
    data: TrainingData, rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, float]]]:
    whole = joined([data.train, data.validation, data.calibration])
    damaged = {c: joined([copies.train, copies.validation]) for c, copies in data.damaged.items()}
    names = np.unique(whole.groups)
    places = rng.permutation(len(names)) / len(names) / FITTED

    def part(rows: Examples, low: float, high: float = np.inf) -> Examples:
        place = places[np.searchsorted(names, rows.groups)]
        return rows.take(np.flatnonzero((low <= place) & (place < high)))

    copies = {c: DamagedCopies(part(r, 0, 0.7), part(r, 0.7, 0.85)) for c, r in damaged.items()}
    splits = (part(whole, *ends) for ends in ((0, 0.7), (0.7, 0.85), (0.85, 1)))
    model, pool = fit(TrainingData(*splits, copies, data.layouts)), part(whole, 1)
    for size in (size for size in SIZES if size < len(pool)):
        for _ in range(BATCHES_OF_A_SIZE):
            yield f"clean, {size} rows", outcome(model, random_groups(pool, size, rng))
    yield "clean, all rows", outcome(model, pool)
    yield "clean, groups not given", outcome(model, pool, with_groups=False)
    for name in pool.latents.present:
        present = {**pool.latents.present, name: np.zeros(len(pool), bool)}
        lacking = replace(pool, latents=replace(pool.latents, present=present))
        yield "clean, an input absent", outcome(model, lacking)
    for name, rows in [*shifted(pool, rng), *(("damaged", part(r, 1)) for r in damaged.values())]:
        if len(rows) >= FEWEST_ROWS:
            yield name, outcome(model, rows)
        if name in ("one cluster", "shuffled") and len(rows) >= 2 * SAMPLE_ROWS:
            yield f"{name}, recalibrated", recalibrate(model, rows, rng)


def one_simulation(
    group_size: int, rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each group's rows share an offset, in a few directions of the features."""
    maps = {name: rng.normal(size=(7, 40)) for name in ("image", "text")}

    def draw(rows: int) -> Examples:
        groups, targets = np.arange(rows) // group_size, rng.choice(3, rows, p=[0.6, 0.3, 0.1])
        causes = np.hstack([np.eye(3)[targets], rng.normal(size=(rows, 4))[groups]])
        values = {
            name: (causes @ weights + 4 * rng.normal(size=(rows, 40))).astype(np.float32)
            for name, weights in maps.items()
        }
        latents = Latents(values, {name: np.ones(rows, bool) for name in values})
        first = rng.integers(2**40)
        ids = (first + np.arange(rows)).astype(str)
        return Examples(Task(("a", "b", "c")), latents, targets, ids, first + groups)

    model = fit(TrainingData(draw(600), draw(200), draw(200)))
    for size in SIZES:
        for _ in range(BATCHES_OF_A_SIZE // 2):
            rows, name = draw(size), f"groups of {group_size}, {size} rows"
            yield name, outcome(model, rows)
            if group_size > 1:
                yield f"{name}, groups not given", outcome(model, rows, with_groups=False)


def on_test_rows(
    project: Project, draws: int, rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, float]]]:
    model = fit(Index.open(project, TRAINING_INDEX).training_data())
    rows = Index.open(project, "risk").examples(TEST)
    yield "all test rows", outcome(model, rows)
    for size in SIZES[:3]:
        for _ in range(draws // 4):
            yield f"{size} test rows", outcome(model, random_groups(rows, size, rng))
    for _ in range(draws):
        yield "recalibrated", recalibrate(model, rows, rng)


def main(part: str, folder: str, resplits: int, draws: int) -> None:
    rng = np.random.default_rng(0)
    if part == "resplits":
        data = Index.open(Project.open(folder), TRAINING_INDEX).training_data()
        show(each for _ in range(resplits) for each in one_resplit(data, rng))
    elif part == "simulated":
        show(each for size in (1, 20) * resplits for each in one_simulation(size, rng))
    else:
        show(on_test_rows(Project.open(folder), draws, rng))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("resplits", "simulated", "test"))
    parser.add_argument("folder", metavar="PROJECT", nargs="?", default=".")
    parser.add_argument("--resplits", type=int, default=5)
    parser.add_argument("--draws", type=int, default=200)
    main(**vars(parser.parse_args()))
