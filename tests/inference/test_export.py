"""An export, away from its project."""

import shutil
import sys

import pandas as pd
import pytest

import trustfuse
from support.checkpoints import tiny_timm
from support.projects import SECRET, flip_a_bit, run
from trustfuse.core.errors import UserError
from trustfuse.pipeline.stages.train import train

OWN_HEAD = """
from helpers.naming import Parent


class Mine(Parent):
    pass
"""


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """With a checkpoint in a folder, and a user's own text encoder and head."""
    sandbox = trained.copy_to(tmp_path_factory.mktemp("source"))
    tiny_timm(sandbox.root / SECRET)
    (sandbox.root / "own_head.py").write_text(OWN_HEAD)
    (sandbox.root / "unrelated.py").write_text(f"KEY = '{SECRET}'")
    (sandbox.root / "helpers").mkdir()
    (sandbox.root / "helpers" / "__init__.py").touch()
    (sandbox.root / "helpers" / "naming.py").write_text(
        "from trustfuse.fuse.heads.baselines.concat import Concat as Parent"
    )
    with sandbox.params() as params:
        params["extract"]["encoders"]["photo"] = f"./{SECRET}"
        params["extract"]["precision"] = "exact"
        params["methods"] = {"mine": {"head": "own_head.Mine", "epochs": 3}}
        params["protocols"] = {"risk": {}}
    sandbox.extract()
    train(sandbox.project, "mine")
    away = tmp_path_factory.mktemp("away")
    model = trustfuse.load(sandbox.root, trust_code=True)
    model.export(away / "model")
    shutil.copytree(sandbox.media, away, dirs_exist_ok=True)
    pd.DataFrame(sandbox.read_table()[:20]).to_csv(away / "new.csv", index=False)
    expected = model.predict(away / "new.csv")
    shutil.rmtree(sandbox.root)
    for module in ("own_head", "helpers", "helpers.naming"):
        del sys.modules[module]
    return away, expected


@pytest.mark.slow
def test_it_predicts_the_same_offline_and_read_only_with_no_project(exported):
    away, expected = exported
    files = sorted((away / "model").rglob("*"))
    run(away, "chmod", "-R", "a-w", "model")
    words = ["predict", "new.csv", "--out", "out.csv", "--model", "model", "--trust-code"]
    command = [sys.executable, "-B", shutil.which("trustfuse"), *words]
    run(away, *command, HF_HUB_OFFLINE="1", HF_HOME=str(away / "empty"), PATH="")
    run(away, "chmod", "-R", "u+w", "model")
    found = pd.read_csv(away / "out.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=2e-6)
    assert sorted((away / "model").rglob("*")) == files


def test_it_holds_no_training_text_or_paths(exported, tmp_path_factory):
    for path in (exported[0] / "model").rglob("*"):
        assert SECRET not in path.name
        for private in (SECRET, str(tmp_path_factory.getbasetemp()), "../media", "table.csv"):
            assert path.is_dir() or private.encode() not in path.read_bytes(), path


def test_its_code_runs_only_with_the_users_say(exported):
    before = list(sys.path)
    with pytest.raises(UserError, match=r"own_head\.Mine, toy_encoders\.TextEncoder"):
        trustfuse.load(exported[0] / "model")
    with pytest.raises(UserError, match=r"not trustfuse's: own_head\.Mine\."):
        trustfuse.load(exported[0] / "model", trust_code=["toy_encoders.TextEncoder"])
    assert sys.path == before


def test_other_weights_are_refused(exported, tmp_path):
    shutil.copytree(exported[0] / "model", tmp_path / "model")
    flip_a_bit(next(tmp_path.glob("model/encoders/*/model.safetensors")))
    with pytest.raises(UserError, match="not the ones that"):
        trustfuse.load(tmp_path / "model", trust_code=True).predict(exported[0] / "new.csv")


def test_a_head_whose_code_has_changed_is_refused(exported, tmp_path, monkeypatch):
    shutil.copytree(exported[0] / "model", tmp_path / "model")
    (tmp_path / "model" / "code" / "own_head.py").write_text(OWN_HEAD + "    multilabel = False\n")
    monkeypatch.syspath_prepend(tmp_path / "model" / "code")
    monkeypatch.delitem(sys.modules, "own_head", raising=False)
    with pytest.raises(UserError, match="has changed since it was trained"):
        trustfuse.load(tmp_path / "model", trust_code=True)


def test_it_overwrites_nothing(trained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        trustfuse.load(trained.root, trust_code=True).export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
