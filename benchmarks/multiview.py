"""Test accuracy on multi-view .mat files, over five stratified 80/20 splits.

    python benchmarks/multiview.py handwritten.mat PIE_face_10.mat [--method NAME ...]

An eighth of the 80 is held out to choose options and epochs, by the default search. Scalers and
weights are fitted on the other seven eighths. A split's number is also its training seed.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.rows import Task
from trustfuse.data.labels import class_names, targets_of
from trustfuse.data.loading import load_samples
from trustfuse.fuse.metrics import accuracy
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method

SPLITS = 5
METHODS = ("tmc", "ecml", "dbf")


def read(file: Path) -> Examples:
    samples = load_samples({"dataset": "multiview", "root": str(file.resolve())}, Path())
    rows = samples.rows
    task = Task(class_names(rows))
    views = {
        name: np.array([row.inputs[name][0].value for row in rows], np.float32)
        for name in samples.modalities
    }
    latents = Latents(views, {name: np.ones(len(rows), bool) for name in views})
    ids = np.array([row.id for row in rows])
    return Examples(task, latents, targets_of(rows, task), ids, np.arange(len(rows)))


def split(rows: Examples, seed: int) -> tuple[TrainingData, Examples]:
    def hold_out(among: np.ndarray, share: float) -> list[np.ndarray]:
        labels = rows.targets[among]
        return train_test_split(among, test_size=share, stratify=labels, random_state=seed)

    rest, test = hold_out(np.arange(len(rows)), 1 / 5)
    train, validation = map(rows.take, hold_out(rest, 1 / 8))
    return TrainingData(train, validation, calibration=rows.take(rest[:0])), rows.take(test)


def score(method: str, rows: Examples, seed: int) -> float:
    data, test = split(rows, seed)
    (model,) = train_method(method, None, data, TrainSettings(seeds=(seed,), validation="held-out"))
    return 100 * accuracy(model.predict(test.latents).probs, test.targets)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.mat")
    parser.add_argument("--method", action="append", help=f"repeatable; by default {METHODS}")
    arguments = parser.parse_args()
    print("| File | Method | Accuracy, % | Each split | CPU seconds a split |")
    print("| --- | --- | --- | --- | --- |")
    for file in arguments.files:
        rows = read(file)
        for method in arguments.method or METHODS:
            start = time.process_time()
            scores = [score(method, rows, seed) for seed in range(SPLITS)]
            seconds = (time.process_time() - start) / SPLITS
            summary = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
            each = ", ".join(f"{value:.1f}" for value in scores)
            print(f"| {file.name} | {method} | {summary} | {each} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
