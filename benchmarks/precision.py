"""What a lower precision does to MVSA's test scores.

    python benchmarks/precision.py MVSA_ROOT

The same rows are encoded in `exact`, `auto` and `int8`. `mixed` takes every other row from `auto`.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from workspace import edit_params, mvsa_project

from trustfuse.core import process
from trustfuse.core.conditions import CLEAN, Condition
from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.project import TRAINING_INDEX
from trustfuse.core.rows import FITTING_SPLITS, TEST
from trustfuse.extract.runtime.engine import cosines
from trustfuse.fuse.metrics import accuracy
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.pipeline.stages.extract import extract
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.store.index import Index

CONDITIONS = ("image:gaussian:2", "text:word-mask:0.5")
Splits = dict[str, Examples]


def encoded(folder: Path, root: str, precision: str) -> Splits:
    """The fitting splits, and the test split under each condition."""
    mvsa_project(folder, root, precision)
    protocols = {"corruption": {"conditions": list(CONDITIONS)}}
    project = edit_params(folder, lambda params: params.update(protocols=protocols))
    prepare(project)
    extract(project)
    training, tests = (Index.open(project, name) for name in (TRAINING_INDEX, "corruption"))
    found = {split: training.examples(split) for split in FITTING_SPLITS}
    found[CLEAN] = tests.examples(TEST)
    return found | {text: tests.examples(TEST, Condition.parse(text)) for text in CONDITIONS}


def alternating(one: Examples, other: Examples) -> Examples:
    even = np.arange(len(one))[:, None] % 2 == 0
    values = {n: np.where(even, v, other.latents.values[n]) for n, v in one.latents.values.items()}
    return replace(one, latents=Latents(values, one.latents.present))


def main(root: str, methods: list[str], scratch: Path) -> None:
    runs = {name: encoded(scratch / name, root, name) for name in ("exact", "auto", "int8")}
    for name in ("auto", "int8"):
        for modality, present in runs["exact"]["train"].latents.present.items():
            pair = (runs[key]["train"].latents.values[modality][present] for key in ("exact", name))
            found = cosines(*pair)
            print(f"{name}, {modality}: cosine mean {found.mean():.5f}, lowest {found.min():.5f}")
    runs["mixed"] = {k: alternating(rows, runs["auto"][k]) for k, rows in runs["exact"].items()}
    print("Accuracy, %, over five seeds:", CLEAN, *CONDITIONS)
    for method in methods:
        for name, splits in runs.items():
            data = TrainingData(*(splits[split] for split in FITTING_SPLITS))
            models = train_method(
                method, {}, data, TrainSettings(seeds=range(5), validation="held-out")
            )
            for rows in (splits[key] for key in (CLEAN, *CONDITIONS)):
                scores = (accuracy(m.predict(rows.latents).probs, rows.targets) for m in models)
                name += f" {100 * fmean(scores):.2f}"
            print(method, name, flush=True)


if __name__ == "__main__":
    process.take_over()  # As the command line does.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("methods", nargs="*", default=["concat", "gmf", "trust"])
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
