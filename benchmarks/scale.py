"""Every stage on synthetic rows of 2,048 + 768 values in 300 classes, through the real commands.

A million rows need about 25 GB of disk: the packs, and DVC's copy of them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
from workspace import edit_params, hardware

from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.fuse.scaling import BLOCK_ROWS
from trustfuse.pipeline.data_section import DataSection
from trustfuse.pipeline.scaffold import init
from trustfuse.store.index import Index

WIDTHS = {"wide": 2048, "narrow": 768}
EPOCHS = {"gmf": 5, "aemrl": 5}
"""Left alone, these go on for dozens, which at a million rows is the better part of an hour."""
MEASURE = (
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def make_project(folder: Path, rows: int, heads: list[str]) -> Project:
    section = {"dataset": "synthetic.Numbered", "rows": rows}
    init(folder, DataSection(section, {}, False, ()), heads, {})
    shutil.copy(Path(__file__).with_name("synthetic.py"), folder)

    def edit(params: dict[str, Any]) -> None:
        encoders = {name: {"type": "synthetic.Lookup", "width": n} for name, n in WIDTHS.items()}
        params["extract"] = {"encoders": encoders}
        params["train"]["seeds"] = [0]
        params["methods"].update(
            {name: {"epochs": n} for name, n in EPOCHS.items() if name in heads}
        )
        conditions = {"conditions": ["wide:mask:0.5", "narrow:missing:0.5"]}
        params["protocols"].update(corruption=conditions, decisions=dict(conditions))

    return edit_params(folder, edit)


def command(project: Project, name: str, note: str = "") -> None:
    start = time.perf_counter()
    # A child's peak starts at its parent's, so a small process in between does the measuring.
    words = [sys.executable, "-c", MEASURE, sys.executable, "-m", "trustfuse", *name.split()]
    environment = {**os.environ, "TQDM_DISABLE": "1"}
    output = subprocess.check_output(words, cwd=project.root, env=environment)
    peak = int(output.split()[-1]) * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{name + note:32}{time.perf_counter() - start:7.1f} s{peak / 1e9:7.2f} GB peak", flush=True
    )


def verified_read(project: Project, block: int | None) -> None:
    """As `train` reads: open the index, find its rows among the others, check every file."""
    index = Index.open(project, TRAINING_INDEX)
    for variant, checks in index.checks.items():
        matrix = index.matrix(variant, checks)
        for start in range(0, len(checks), block or len(checks)):
            matrix[np.arange(start, min(start + (block or len(checks)), len(checks)))]


def numpy_read(project: Project, rows: int, block: int | None) -> None:
    """As many bytes, straight from the same files, with no index and no check."""
    for width in WIDTHS.values():
        files = map(partial(Path.open, mode="rb"), project.pool.glob(f"*/*-{width}-*/values/c/*/0"))
        file = next(files)
        for start in range(0, rows, block or rows):
            values = np.empty((min(block or rows, rows - start), width), np.float32)
            unfilled = values.reshape(-1).view(np.uint8)
            while len(unfilled := unfilled[file.readinto(unfilled) :]):
                file = next(files)


def compare_reads(project: Project, repeats: int) -> None:
    rows = len(Index.open(project, TRAINING_INDEX).rows)
    print(f"reading {rows:,} rows, {4 * rows * sum(WIDTHS.values()) / 1e9:.1f} GB")
    for label, block in (("whole", None), (f"in blocks of {BLOCK_ROWS}", BLOCK_ROWS)):
        readers = partial(numpy_read, project, rows, block), partial(verified_read, project, block)
        # The first round warms the page cache.
        rounds = [[timeit(reader, number=1) for reader in readers] for _ in range(repeats + 1)]
        plain, verified = np.median(rounds[1:], axis=0)
        print(
            f"{label:24}numpy {plain:5.2f} s, verified {verified:5.2f} s, {verified / plain:.2f}x"
        )


def main(sizes: list[int], heads: list[str], repeats: int) -> None:
    for rows in sizes:
        print(f"\n{rows:,} rows on {hardware()}")
        with tempfile.TemporaryDirectory() as folder:
            project = make_project(Path(folder), rows, heads)
            command(project, "prepare")
            command(project, "extract", ", writing every row")
            command(project, "extract", ", with nothing new")
            command(project, "check", ", the first time")
            command(project, "check", ", with nothing new")
            compare_reads(project, repeats)
            for name in ("only", *heads):
                command(project, f"train {name}")
            for name in project.params.protocols:
                command(project, f"evaluate {name}")
            command(project, "audit")
            command(project, "report")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[19_000, 190_000, 1_000_000])
    parser.add_argument("--heads", nargs="+", default=["trust", "concat", "gmf", "aemrl"])
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
