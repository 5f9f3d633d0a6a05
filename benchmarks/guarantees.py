"""Whether `trust` keeps its promises, over many calibration sets drawn from one pool.

    python benchmarks/guarantees.py PROJECT [--resplits 300]

The pool is one row of each calibration and test group. Each calibration set is drawn from it with
replacement, so the pool is the population, and a rule's error and coverage on it are the true ones.
"""

import argparse
from dataclasses import replace

import numpy as np
from margins import joined

from trustfuse.core import predictions
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.core.rows import TEST
from trustfuse.core.sampling import one_per_group
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.store.index import Index


def main(folder: str, resplits: int) -> None:
    project, settings = Project.open(folder), TrainSettings(seeds=(0,), validation="held-out")
    data = Index.open(project, TRAINING_INDEX).training_data()
    pool = joined([data.calibration, Index.open(project, "conflict").examples(TEST)])
    pool = pool.take(one_per_group(pool.groups, len(pool)))
    count, everything = len(np.unique(data.calibration.groups)), (True,) * len(pool.latents.values)
    (model,) = train_method("trust", None, data, settings)
    layer, own, rng, found = (
        model.decisions,
        model.decide(pool.latents),
        np.random.default_rng(0),
        [],
    )
    wrong = predictions.wrong(own.prediction.probs, pool.targets)
    for _ in range(resplits):
        drawn = replace(pool.take(rng.integers(len(pool), size=count)), groups=np.arange(count))
        rule = layer.rule(model.predict, replace(data, calibration=drawn), everything, count)
        layer.rules[everything] = rule
        verdicts = layer.decide(model.predict, pool.latents)
        accepted, covered = (
            verdicts.accepted,
            predictions.covered(verdicts.label_sets, pool.targets),
        )
        broken = wrong[accepted].sum() > settings.max_error * accepted.sum()
        found.append([accepted.mean(), broken, covered.mean()])
    errors = np.cumsum(wrong[np.argsort(-own.confidence)]) / np.arange(1, len(pool) + 1)
    hindsight = (np.flatnonzero(errors <= settings.max_error).max(initial=-1) + 1) / len(pool)
    accepted, broken, coverage = np.mean(found, axis=0)
    print(
        f"{count} calibration groups: accepted {accepted:.1%}, hindsight {hindsight:.1%}, over the "
        f"limit in {broken:.1%} of resplits, coverage {coverage:.1%}, "
        f"flagged {own.flagged.mean():.1%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="PROJECT")
    parser.add_argument("--resplits", type=int, default=300)
    main(**vars(parser.parse_args()))
