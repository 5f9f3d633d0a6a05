import csv
import shutil
import sys
from pathlib import Path

import pytest

from support.projects import Sandbox, run, stages_run
from trustfuse.pipeline.scaffold import copy_template

CHECKOUT = Path(__file__).parents[2]


def test_the_checkouts_pipeline_is_the_one_that_init_writes(tmp_path):
    for name in copy_template(tmp_path):
        assert (CHECKOUT / name).read_text().endswith((tmp_path / name).read_text()), name


def test_help_imports_nothing_heavy():
    probe = (
        "import sys, trustfuse.cli.main; print({'numpy', 'pydantic', 'torch'} & set(sys.modules))"
    )
    assert run(CHECKOUT, sys.executable, "-c", probe) == "set()\n"


@pytest.mark.slow
def test_awkward_names_and_paths_stay_text_from_init_to_report(tmp_path):
    size, kind = 'size "in" ${cm}', "$(touch made) it's.a/b: c"
    table = tmp_path / "my dätä $PATH ${x}" / "the table.csv"
    table.parent.mkdir()
    with table.open("w", newline="") as file:
        rows = [[n % 2 + n / 100, f"k{n % 3}", ["${no}", "=yes"][n % 2]] for n in range(60)]
        csv.writer(file).writerows([[size, kind, "the label"], *rows])
    project = Sandbox(tmp_path / "my pröject $PATH")
    run(
        tmp_path,
        *("trustfuse", "init", project.root, "--table", table, "--label", "the label"),
        *("--numeric", size, "--numeric", kind, "--method", "concat"),
    )
    with project.params() as params:
        params["train"].update(seeds=[0], trials=1)
        params["protocols"] = {"corruption": {}}
    assert "report" in stages_run(project.run("dvc", "repro"))
    assert stages_run(project.run("dvc", "repro")) == {"check"}
    with (project.root / "evaluate/corruption/scores.csv").open() as file:
        methods = {row["method"] for row in csv.DictReader(file)}
    assert methods == {"concat", f"only-{size}", f"only-{kind}"}
    assert not list(tmp_path.rglob("made"))
    config = (project.root / ".dvc" / "config").read_text().lower()
    assert "analytics = false" in config
    assert "check_update = false" in config


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset", "mvsa"], "needs --root"),
        (["--dataset", "demo", "--method", "gnf"], "Did you mean 'gmf'"),
        (["--dataset", "demo", "--encoder", "imag=resnet18"], "Did you mean 'image'"),
        (["--table", "nowhere.csv", "--label", "a", "--text", "b"], "nowhere.csv"),
        ([], "--table FILE --label COL"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, flags, message):
    assert message in run(tmp_path, "trustfuse", "init", "new", *flags, status=2)
    assert not (tmp_path / "new").exists()


def test_init_never_overwrites_a_project(sandbox):
    before = (sandbox.root / "params.yaml").read_text()
    assert "already has" in sandbox.run("trustfuse", "init", ".", "--dataset", "demo", status=2)
    assert (sandbox.root / "params.yaml").read_text() == before


def test_a_built_wheel_holds_every_file_of_the_package(tmp_path):
    run(CHECKOUT, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")

    def files(package):
        found = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in found if path.is_file()}

    assert files(tmp_path / "site" / "trustfuse") == files(CHECKOUT / "src" / "trustfuse")


def test_a_project_joins_the_repository_around_it(tmp_path):
    run(tmp_path, "git", "init", "--quiet")
    (tmp_path / ".gitignore").write_text("data/\n")
    sandbox = Sandbox.make(tmp_path)
    sandbox.extract()
    assert not (sandbox.root / ".git").exists()
    staged = run(tmp_path, "git", "ls-files").split()
    assert {"project/data/splits.csv", f"project/extract/pool/{sandbox.packs[0].name}.dvc"} < set(
        staged
    )
