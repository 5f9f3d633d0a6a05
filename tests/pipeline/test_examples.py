import shutil

import pytest

from support.manual import ROOT
from trustfuse.core.params import Params
from trustfuse.core.project import Project
from trustfuse.fuse.heads.registry import HEADS
from trustfuse.pipeline.stages.check import check

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["baselines.yaml", "ablations.yaml"])
@pytest.mark.slow
def test_an_example_passes_check_as_a_projects_params(name, tmp_path):
    shutil.copy(EXAMPLES / name, tmp_path / "params.yaml")
    project = Project(tmp_path)
    check(project)
    stamps = {path.name for path in (project.local / "stamps").iterdir()}
    assert stamps > {f"train-{run}" for run in project.params.methods}
    assert stamps > {f"evaluate-{run}" for run in project.params.protocols}


def test_the_baselines_example_trains_every_head():
    methods = Params.read(EXAMPLES / "baselines.yaml").methods
    assert sorted([*methods, "boosting"]) == HEADS.names()  # That one needs table columns.
