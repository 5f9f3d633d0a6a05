"""Heads against plain loops and scikit-learn, and one warm prediction against its encoders.

python benchmarks/training.py MVSA handwritten.mat

MVSA is the dataset's folder, or a project that has already extracted it.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import multiview
import numpy as np
import torch
from peers import loops
from peers.plain_script import Plain
from race import Race
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler

import trustfuse
from trustfuse.core import process
from trustfuse.core.latents import TrainingData
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.data.loading import load_samples
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.scaling import Scaler
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.search import search_options
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import check_method, train_method
from trustfuse.pipeline.data_section import dataset_section
from trustfuse.pipeline.scaffold import init
from trustfuse.pipeline.stages.extract import extract
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.pipeline.stages.train import train
from trustfuse.store.index import Index

SEEDS = (0, 1, 2, 3, 4)


def five_seeds(method: str, data: TrainingData, epochs: int, batch: int, rounds: int) -> None:
    """trustfuse also scales the rows and validates after every epoch; the plain loop does not."""
    widths = data.train.latents.widths
    shape = Shape(data.train.task, tuple(widths), tuple(widths.values()))
    given = {"epochs": epochs, "patience": epochs, "batch_size": batch}
    head_type, options = check_method(method, given)
    scaler = Scaler(shape).fit(data.train.latents, "standard")
    rows = BatchSource.of([data.train], scaler, np.inf).sample(len(data.train))

    def plain() -> None:
        for seed in SEEDS:
            torch.manual_seed(seed)
            if method in multiview.METHODS:
                model = loops.Evidential(method, shape.widths, shape.answers)
                loss = model.loss
            else:
                loss = loops.unstacked(model := head_type(shape, options))
                if method == "gmf":
                    model.space.fit(rows)
            loops.train(model, loss, rows, epochs, batch)

    def ours() -> None:
        search_options(head_type, shape, data, TrainSettings(seeds=SEEDS, trials=1), options)

    jobs = {method: ours, "plain loop": plain}
    Race.run("Epochs", len(SEEDS) * epochs, jobs, rounds).report(*jobs)


def default_head(data: TrainingData, rounds: int) -> None:
    joined = StandardScaler().fit_transform(np.hstack(list(data.train.latents.values.values())))

    def regression() -> None:
        with warnings.catch_warnings(action="ignore"):
            LogisticRegressionCV().fit(joined, data.train.targets)

    jobs = {
        "trust": partial(train_method, "trust", None, data, TrainSettings()),
        "LogisticRegressionCV": regression,
    }
    Race.run("Fits", 1, jobs, rounds).report(*jobs)


def one_row(project: Project, rounds: int) -> None:
    train(project, "trust")
    predictor, plain = trustfuse.load(project.root, "trust"), Plain()
    samples = load_samples(project.params.data, project.root).rows[:20]
    rows = [
        {"image": s.inputs["image"][0].location, "text": s.inputs["text"][0].value} for s in samples
    ]
    jobs = {
        "predict": lambda: [predictor.predict(row) for row in rows],
        "the encoders alone": lambda: [
            (plain.images([row["image"]], 1), plain.texts([row["text"]], 1)) for row in rows
        ],
    }
    predictor.predict(rows[0])
    Race.run("Single rows", len(rows), jobs, rounds).report(*jobs)


def main(mvsa: Path, handwritten: Path, rounds: int, scratch: Path) -> None:
    digits = multiview.split(multiview.read(handwritten), 0)[0]
    for method in multiview.METHODS:
        five_seeds(method, digits, 50, 200, rounds)
    if not (mvsa / "params.yaml").exists():
        init(scratch, dataset_section("mvsa", str(mvsa), scratch), ["trust"], {})
        prepare(Project(mvsa := scratch))
        extract(Project(mvsa))
    project = Project.open(mvsa)
    data = Index.open(project, TRAINING_INDEX).training_data()
    for method in ("gmf", "aemrl"):
        five_seeds(method, data, 20, 128, rounds)
    default_head(data, rounds)
    one_row(project, rounds)


if __name__ == "__main__":
    process.take_over()  # As the command line does.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("handwritten", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
