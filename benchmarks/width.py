"""Every command, head, protocol and API call on a small and a large table, to find the slow ones.

The table has three numeric modalities, so no encoder's time hides the rest. Commands include their
start-up; heads, protocols and API calls run in this process.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from race import Job, seconds
from workspace import edit_params, hardware

import trustfuse
from trustfuse.core import process
from trustfuse.evaluate.protocol import PROTOCOLS
from trustfuse.fuse.heads.registry import HEADS
from trustfuse.pipeline.stages.evaluate import evaluate
from trustfuse.pipeline.stages.train import train

WIDTHS, CLASSES = {"a": 256, "b": 128, "c": 16}, 20
COLUMNS = {name: [f"{name}{n}" for n in range(width)] for name, width in WIDTHS.items()}


def table(rows: int) -> pd.DataFrame:
    rng, labels = np.random.default_rng(0), np.arange(rows) % CLASSES
    names = [name for own in COLUMNS.values() for name in own]
    values = 0.15 * rng.normal(size=(CLASSES, len(names)))[labels]
    values += rng.normal(size=values.shape)
    return pd.DataFrame(values.round(3), columns=names).assign(label=labels)


def jobs(rows: int, scratch: Path) -> Iterator[tuple[str, Job]]:
    """Each must run before the next is asked for."""
    folder, file, frame = scratch / "project", scratch / "rows.csv", table(rows)
    frame.to_csv(file, index=False)

    def command(name: str, *rest: object, where: Path = folder) -> tuple[str, Job]:
        words = [sys.executable, "-m", "trustfuse", *name.split(), *map(str, rest)]
        return name, partial(subprocess.run, words, cwd=where, check=True, capture_output=True)

    def everything(params: dict[str, Any]) -> None:
        params["methods"] = {name: {} for name in HEADS.names()}
        params["protocols"] = {name: {} for name in PROTOCOLS.names()} | params["protocols"]

    roles = [f"--numeric={name}={','.join(own)}" for name, own in COLUMNS.items()]
    yield command("init", folder, "--table", file, "--label", "label", *roles, where=scratch)
    project = edit_params(folder, everything)
    yield from map(command, ("list", "check", "prepare", "extract", "train only"))
    for name in project.params.methods:
        yield f"head {name}", partial(train, project, name)
    for name in project.params.protocols:
        yield f"protocol {name}", partial(evaluate, project, name)
    yield from map(command, ("audit", "previews", "report", "cache info", "cache verify"))
    yield command("predict", file, "--out", scratch / "predictions.csv")
    yield command("export", scratch / "export")
    yield command("cache export", scratch / "cache.h5")
    yield command("cache import", scratch / "cache.h5")
    yield command("cache repair")
    yield command("cache prune", "--yes")

    yield "load", partial(trustfuse.load, folder)
    predictor = trustfuse.load(folder)
    yield "Predictor.predict", partial(predictor.predict, frame)
    yield "Predictor.predict, one row", partial(predictor.predict, frame[:1])
    yield "load_latents", partial(trustfuse.load_latents, folder)
    arrays = {name: frame[own].to_numpy() for name, own in COLUMNS.items()}
    classifier = trustfuse.Classifier()
    yield "Classifier.fit", partial(classifier.fit, arrays, frame["label"])
    yield "Classifier.predict_proba", partial(classifier.predict_proba, arrays)
    yield "Classifier.decide", partial(classifier.decide, arrays)
    yield "Classifier.save", partial(classifier.save, scratch / "classifier")


def main(sizes: list[int], keep: Path | None) -> None:
    for rows in sizes:
        print(f"\n{rows:,} rows on {hardware()}")
        with tempfile.TemporaryDirectory() as temporary:
            (scratch := Path(keep or temporary, str(rows))).mkdir(parents=True)
            for name, job in jobs(rows, scratch):
                print(f"{name:32}{seconds(job):7.2f} s", flush=True)


if __name__ == "__main__":
    process.take_over()  # As the command line does.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 10_000])
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in, to profile")
    main(**vars(parser.parse_args()))
