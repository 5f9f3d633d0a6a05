import os
import shutil
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

# Stages are found on PATH, and no test may reach anything that it did not start itself.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
os.environ.update(
    DVC_NO_ANALYTICS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    GIT_AUTHOR_NAME="trustfuse tests",
    GIT_AUTHOR_EMAIL="tests@example.invalid",
    GIT_COMMITTER_NAME="trustfuse tests",
    GIT_COMMITTER_EMAIL="tests@example.invalid",
)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["support.s3"]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """End by saying how many tests this machine skipped, for each reason."""
    yield
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("skipped on this machine")
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:4} {reason}")


@pytest.fixture
def released(tmp_path):
    """A copy of the files that the first release wrote."""
    shutil.unpack_archive(Path(__file__).parent / "released" / "65baf8c.tar.gz", tmp_path)
    return tmp_path
