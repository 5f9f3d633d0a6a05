import sys

import pytest

from support.projects import Sandbox
from trustfuse.pipeline.stages.train import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Shared, so change a copy. Its encoders are a user's own classes."""
    sandbox = Sandbox.make(tmp_path_factory.mktemp("trained"), rows=240)
    with sandbox.params() as params:
        params["data"]["splitting"] = {"validation": 0.25, "calibration": 0.2, "test": 0.1}
        params["extract"].pop("damage", None)
        params["methods"] = {"concat": {"epochs": 5}, "late": {"epochs": 1, "learning_rate": 1e-6}}
    sandbox.extract()
    for method in ("concat", "late"):
        train(sandbox.project, method)
    return sandbox


@pytest.fixture
def sandbox(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return trained.copy_to(tmp_path)
