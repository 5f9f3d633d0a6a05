"""What a release stored still opens. `write.py` made the archive, with the commit that names it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import trustfuse
from support.projects import run
from trustfuse.core.errors import UserError
from trustfuse.core.project import Project
from trustfuse.store.hdf5.restore import import_cache


def assert_as_released(model, released, head):
    expected = pd.read_csv(released / f"{head}.csv", keep_default_na=False, dtype={"id": str})
    found = model.predict(released / "new.csv")
    # In gmf, rounding that differs by processor can move an input's weight by a hundredth.
    for columns, gap in ((r"^(?!trust_)", 1e-3), (r"^trust_", 0.02 if head == "gmf" else 1e-3)):
        own = expected.filter(regex=columns)
        pd.testing.assert_frame_equal(found[own.columns], own, check_dtype=False, atol=gap)


@pytest.mark.parametrize("head", ["trust", "gmf", "aemrl", "concat"])
def test_a_projects_heads_predict_as_they_did(released, head):
    assert_as_released(trustfuse.load(released / "project", head), released, head)


def test_an_export_predicts_as_it_did_but_is_not_copied_with_its_training_rows(released):
    model = trustfuse.load(released / "export")
    assert_as_released(model, released, "trust")
    with pytest.raises(UserError, match="holds the features of its training rows"):
        model.export(released / "again")
    assert not (released / "again").exists()


def test_a_head_without_training_rows_can_still_be_exported(released):
    trustfuse.load(released / "project", "gmf").export(released / "again")
    assert_as_released(trustfuse.load(released / "again"), released, "gmf")


def test_a_classifier_predicts_as_it_did(released):
    features = dict(np.load(released / "classifier.npz"))
    expected = features.pop("probs")
    found = trustfuse.Classifier.load(released / "classifier").predict_proba(features)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_an_hdf5_file_restores_the_packs_and_the_rows(released):
    root = released / "project"
    run(root, "git", "init", "--quiet")
    for name in ("extract/pool", "extract/index"):
        shutil.rmtree(root / name)
    import_cache(Project.open(root), released / "features.h5")
    expected = np.load(released / "classifier.npz")
    for name, values in trustfuse.load_latents(root).features.items():
        np.testing.assert_array_equal(values, expected[name])


@pytest.mark.slow
def test_a_project_runs_again_with_its_splits_and_encodes_no_clean_input(released):
    root = released / "project"
    splits = (root / "data" / "splits.csv").read_bytes()
    run(root, "git", "init", "--quiet")
    run(root, "dvc", "repro", "prepare")
    missing = run(root, "trustfuse", "extract", "--dry-run")
    assert "facts: 0 of 77 inputs missing\nshake: 0 of 120 inputs missing" in missing
    run(root, "dvc", "repro", "train@trust")
    assert (root / "data" / "splits.csv").read_bytes() == splits
    rows = pd.read_csv(released / "new.csv", dtype=str).assign(weight="12 lb")
    table = trustfuse.load(root).predict(rows, media_roots={"shake": released})
    assert table["reason"].str.startswith("column 'weight': '12 lb' has the unit lb").all()
