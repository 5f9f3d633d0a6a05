"""`predict` on tables unlike the toy project's: several labels, odd names, ready-made features."""

import csv

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import trustfuse
from support.synthetic import blobs
from trustfuse.core.project import Project
from trustfuse.inference.output import write_predictions
from trustfuse.pipeline.data_section import table_section
from trustfuse.pipeline.scaffold import init
from trustfuse.pipeline.stages.extract import extract
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.pipeline.stages.train import train

LABELS = ["=cmd()", "${b}", 'say "c"']


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("tables"), blobs(400, multilabel=True, noise=0.1)
    columns = {f"x {n}": column for n, column in enumerate(rows.latents.values["text"].T)}
    pd.DataFrame(columns | dict(zip(LABELS, rows.targets.T, strict=True))).to_csv(
        folder / "table.csv", index=False
    )
    np.save(folder / "private.npy", rows.latents.values["image"])
    roles = {"numeric": [f"vitals={','.join(columns)}"], "features": [f"scan={folder}/private.npy"]}
    root = folder / "project"
    init(root, table_section(str(folder / "table.csv"), LABELS, roles, root), ["concat"], {})
    params = YAML().load(root / "params.yaml")
    params |= {"train": {"seeds": [0], "trials": 1}, "protocols": {"risk": {}}}
    params["extract"].pop("damage", None)
    YAML().dump(params, root / "params.yaml")
    project = Project.open(root)
    prepare(project)
    extract(project)
    for method in ("concat", "only"):
        train(project, method)
    trustfuse.load(root).export(folder / "model")
    return folder


def test_an_export_predicts_several_labels_and_their_names_stay_text(folder):
    model, roots = trustfuse.load(folder / "model"), {"scan": folder / "private.npy"}
    table = model.predict(folder / "table.csv", media_roots=roots)
    truth = pd.read_csv(folder / "table.csv")[list(model.classes)]
    expected = ["|".join(truth.columns[row == 1]) for row in truth.to_numpy()]
    wrong = (table["prediction"] != expected).mean()
    assert wrong < 0.05 and f"400 labelled rows: error {wrong:.1%}" in table.attrs["summary"]
    write_predictions(folder / "out.csv", table)
    with (folder / "out.csv").open() as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "'=cmd()" in cells and not any(cell.startswith("=") for cell in cells)
    assert "private" not in (folder / "model" / "models.json").read_text()


def test_training_features_are_never_taken_for_the_new_rows(folder):
    with pytest.raises(trustfuse.UserError, match="--media-root scan=FILE"):
        trustfuse.load(folder / "project").predict(folder / "table.csv")


def test_one_modality_alone_needs_only_its_column_and_sends_another_width_to_review(folder):
    model = trustfuse.load(folder / "project", "only-scan")
    table = model.predict({"scan": np.load(folder / "private.npy")[0]})
    assert list(table.filter(like="trust_")) == ["trust_scan"]
    mixed = model.predict([{"scan": np.ones(5)}, {"scan": np.load(folder / "private.npy")[0]}])
    assert "it has 5 features, and training had 12" in mixed["reason"][0]
    assert mixed["confidence"][1] == pytest.approx(table["confidence"][0])
