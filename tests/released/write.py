"""Write the archive that test_released.py opens, with the trustfuse that is on the path.

    python tests/released/write.py tests/released/COMMIT.tar.gz

Run it once, with a release checked out and installed. It uses only what the manual shows.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

import trustfuse

HEADS = {"trust": {}, "gmf": {"width": 4}, "aemrl": {"width": 8, "hidden": 4}, "concat": {}}


def write_rows(folder):
    rng = np.random.default_rng(0)
    heavy = np.arange(130) % 2
    (folder / "shakes").mkdir()
    for number, level in enumerate(heavy):
        readings = {"t": range(12), "T": rng.random(12), "ax": rng.normal(level, 1.5, 12)}
        pd.DataFrame(readings).round(2).to_csv(folder / f"shakes/{number}.csv", index=False)
    table = pd.DataFrame(
        {
            "weight": [f"{value:.1f} kg" for value in rng.normal(5 + 2 * heavy)],
            "zip": rng.choice(["00501", "60614"], len(heavy)),
            "shake": [f"shakes/{number}.csv" for number in range(len(heavy))],
            "label": np.where(heavy, "heavy", "light"),
        }
    )
    table[:120].to_csv(folder / "table.csv", index=False)
    table[120:].to_csv(folder / "new.csv", index=False)


def write_project(folder):
    def run(*command, cwd=folder / "project"):
        subprocess.run(command, cwd=cwd, check=True)

    roles = ["--numeric", "facts=weight,zip", "--series", "shake"]
    run(
        "trustfuse",
        "init",
        "project",
        "--table",
        "table.csv",
        "--label",
        "label",
        *roles,
        cwd=folder,
    )
    path = folder / "project" / "params.yaml"
    params = YAML().load(path)
    params["data"]["table"] = "../table.csv"
    params["extract"] |= {"encoders": {"facts": {"buckets": 8}}, "damage_rows": 10}
    params |= {"train": {"seeds": [0], "trials": 1}, "methods": HEADS, "protocols": {"risk": {}}}
    params["report"]["audit_rows"] = 0
    YAML().dump(params, path)
    run("dvc", "repro", "evaluate")
    for head in HEADS:
        run("trustfuse", "predict", "../new.csv", "--out", f"../{head}.csv", "--method", head)
    run("trustfuse", "export", "../export")
    run("trustfuse", "cache", "export", "../features.h5")


def write_classifier(folder):
    train = trustfuse.load_latents(folder / "project")
    fitted = trustfuse.Classifier().fit(train.features, train.labels)
    fitted.save(folder / "classifier")
    np.savez(
        folder / "classifier.npz", probs=fitted.predict_proba(train.features), **train.features
    )


def portable(member):
    """Leaves out what a clone would not have, and who wrote the files."""
    if {".git", ".trustfuse", "tmp", "cache"} & set(Path(member.name).parts):
        return None
    return member.replace(deep=False, uid=0, gid=0, uname="", gname="", mtime=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:gz") as archive:
        for write in (write_rows, write_project, write_classifier):
            write(Path(scratch))
        archive.add(scratch, ".", filter=portable)
