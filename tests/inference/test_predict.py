"""`predict`, through the command and through Python."""

import csv
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import trustfuse
from support.projects import COLOURS, run
from trustfuse.cli.main import app
from trustfuse.core.errors import UserError
from trustfuse.fuse.saved import load_models
from trustfuse.inference.features import ColumnLayout
from trustfuse.pipeline.stages.train import train

COLUMNS = [
    *("id", "prediction", "confidence", "decision", "reason", "label_set", "mismatch"),
    *("trust_photo", "trust_note", "p_blue", "p_green", "p_red"),
    *("influence_photo", "influence_note"),
]


def load(sandbox, method=None):
    return trustfuse.load(sandbox.root, method, trust_code=True)


def command(sandbox, monkeypatch, *words):
    monkeypatch.chdir(sandbox.root)
    return CliRunner().invoke(app, list(words), catch_exceptions=False).stdout


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in files}


def test_the_command_writes_each_row_in_order_and_sums_up(sandbox, monkeypatch):
    rows = sandbox.read_table()[:5]
    rows[1] |= {"note": "", "id": "=1+1"}
    rows[2] |= {"photo": "gone.png", "note": "blue blue blue"}
    rows[3] |= {"photo": "", "note": ""}
    rows[4] |= {"label": "purple"}
    sandbox.write_table(rows)
    output = command(sandbox, monkeypatch, "predict", "table.csv", "--out", "out.csv")
    with (sandbox.root / "out.csv").open() as file:
        found = list(csv.DictReader(file))
    assert list(found[0]) == COLUMNS
    assert [row["id"] for row in found] == ["r0", "'=1+1", "r2", "r3", "r4"]
    assert [row["prediction"] for row in found] == ["red", "green", "blue", "", "green"]
    assert [row["decision"] for row in found[:4]] == ["accept", "accept", "review", "review"]
    assert (found[1]["reason"], found[1]["trust_note"]) == ("note is missing", "0.0")
    assert found[2]["reason"].startswith("photo cannot be read") and "gone" in found[2]["reason"]
    assert found[3]["reason"].startswith("no usable input") and found[3]["p_red"] == ""
    assert "concat predicted 5 rows" in output and "'purple' are not among the classes" in output
    assert "error 40.0%" in output and "coverage 80.0%" in output and "Drift" not in output


def test_it_needs_only_the_head_and_leaves_the_project_as_it_was(sandbox):
    rows = pd.DataFrame(sandbox.read_table()[:6]).drop(columns="label")
    for name in ("extract", "data", ".git", ".dvc", ".trustfuse"):
        shutil.rmtree(sandbox.root / name)
    (sandbox.root / "table.csv").unlink()
    before = files_in(sandbox.root)
    table = load(sandbox).predict(
        rows.set_index(rows["id"] + "!"), media_roots={"photo": sandbox.media}
    )
    assert list(table["prediction"]) == list(COLOURS * 2) and table.index[0] == "r0!"
    assert "labelled" not in table.attrs["summary"]
    assert files_in(sandbox.root) == before


def test_a_path_bytes_an_image_and_an_array_predict_alike(trained):
    row = trained.read_table()[0]
    path = trained.media / row["photo"]
    photos = [path, path.read_bytes(), Image.open(path), np.asarray(Image.open(path))]
    model = load(trained)
    table = model.predict([{"photo": photo, "note": row["note"]} for photo in photos])
    alone = model.predict({"photo": photos[3], "note": row["note"]})
    np.testing.assert_allclose(table["p_red"], alone["p_red"][0], rtol=1e-6)


def test_predictions_are_the_heads_own_on_the_cached_features(trained):
    test = trustfuse.load_latents(trained.root, "test")
    (model,) = load_models(trained.project.method_folder("concat"))
    table = load(trained).predict(trained.root / "table.csv").set_index("id").loc[test.ids]
    np.testing.assert_allclose(
        table.filter(like="p_"), model.predict(ColumnLayout().read(test.features)).probs, atol=1e-6
    )
    assert list(test.labels) == [COLOURS[int(id_[1:]) % 3] for id_ in test.ids]


def test_many_blocks_give_what_one_does(trained, monkeypatch):
    whole = load(trained).predict(trained.root / "table.csv")
    monkeypatch.setattr("trustfuse.inference.encoding._BLOCK_ROWS", 100)
    in_blocks = load(trained).predict(trained.root / "table.csv")
    pd.testing.assert_frame_equal(whole, in_blocks, atol=1e-6)
    assert whole.attrs == in_blocks.attrs and not whole.attrs["drift"]


def test_a_drifted_batch_is_said_to_be(trained):
    dark = np.zeros((8, 8, 3), np.uint8)
    table = load(trained).predict([row | {"photo": dark} for row in trained.read_table()[:60]])
    assert set(table["decision"]) == {"review"} and "photo looks damaged" in table["reason"][0]
    assert "100% of the rows look damaged or mismatched" in table.attrs["drift"]
    assert "Drift:" in table.attrs["summary"]


def test_the_default_is_trust_and_else_the_best_on_validation(sandbox):
    with sandbox.params() as params:
        params["methods"] = {"late": {}, "concat": {}, "trust": {}}
    assert load(sandbox).method == "concat"
    train(sandbox.project, "trust")
    assert load(sandbox).method == "trust"
    with pytest.raises(UserError, match="Did you mean 'concat'"):
        load(sandbox, "conkat")


def test_later_edits_of_params_do_not_change_how_rows_are_read(sandbox):
    before = load(sandbox).predict(sandbox.root / "table.csv")
    with sandbox.params() as params:
        params["data"]["mask_label_words"] = True
        params["data"]["inputs"]["note"] = {"kind": "text", "column": "id"}
        params["extract"]["encoders"]["note"]["width"] = 7
    pd.testing.assert_frame_equal(load(sandbox).predict(sandbox.root / "table.csv"), before)
    with pytest.raises(UserError, match="changed since `prepare`"):
        train(sandbox.project, "concat")


def test_an_encoder_whose_code_has_changed_is_refused(sandbox, monkeypatch):
    monkeypatch.syspath_prepend(sandbox.root)
    monkeypatch.delitem(sys.modules, "toy_encoders")
    with (sandbox.root / "toy_encoders.py").open("a") as file:
        file.write("Toy.batch_size = 5\n")
    with pytest.raises(UserError, match="has changed since this head was trained"):
        load(sandbox).predict(sandbox.root / "table.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table.csv", "--out", "table.csv"], "the input itself"),
        (["nothing.csv", "--out", "o.csv"], "nothing.csv cannot be read"),
        (["table.csv", "--out", "o.csv", "--media-root", "photos"], "MODALITY=DIR"),
        (["table.csv", "--out", "o.csv", "--model", "."], "--trust-code"),
        (["table.csv", "--out", "o.csv", "--model", "nowhere"], "no folder nowhere"),
    ],
)
def test_mistakes_are_named(trained, monkeypatch, words, message):
    with pytest.raises(UserError, match=message):
        command(trained, monkeypatch, "predict", *words)
    assert not (trained.root / "o.csv").exists()


@pytest.mark.slow
def test_a_predictor_pickles_for_a_process_that_has_never_seen_the_project(trained, tmp_path):
    model = load(trained)
    expected = model.predict(trained.root / "table.csv")["p_red"].sum()
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    script = (
        "import pickle, sys; model = pickle.load(open('model.pickle', 'rb'));"
        "print(model.predict(sys.argv[1])['p_red'].sum())"
    )
    output = run(tmp_path, sys.executable, "-c", script, trained.root / "table.csv")
    assert float(output) == pytest.approx(expected)


@pytest.mark.parametrize("kept", ["weights.safetensors", "notes.txt"])
def test_a_broken_export_never_falls_back_to_the_project_round_it(sandbox, kept):
    (sandbox.root / "model").mkdir()
    (sandbox.root / "model" / kept).touch()
    with pytest.raises(UserError, match=r"models\.json"):
        trustfuse.load(sandbox.root / "model", trust_code=True)
