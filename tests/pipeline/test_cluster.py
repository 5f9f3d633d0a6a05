import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from support.projects import counts
from trustfuse.pipeline.stages.prepare import prepare

pytestmark = pytest.mark.slow


def test_a_ray_cluster_survives_a_killed_worker_and_gives_the_same_features(sandbox, tmp_path):
    sandbox.add_rows(range(60, 200))
    alone = sandbox.copy_to(tmp_path / "alone")
    total = alone.extract()[0]
    prepare(sandbox.project)
    log = Path(tmp_path, "toy.log")
    log.touch()
    driver = subprocess.Popen(
        ["trustfuse", "extract", "--ray"],
        cwd=sandbox.root,
        env={**os.environ, "TOY_DELAY": "0.05", "TOY_LOG": str(log)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def workers():
        lines = log.read_text().split("\n")[:-1]
        return [int(line.split()[2]) for line in lines if line.startswith("encode")]

    while not workers():
        assert driver.poll() is None, driver.stdout.read()
        time.sleep(0.01)
    victim = workers()[0]
    assert victim != driver.pid
    os.kill(victim, signal.SIGKILL)
    commands = [" ".join(child.cmdline()) for child in psutil.Process(driver.pid).children()]

    output = driver.communicate()[0]
    assert driver.returncode == 0, output
    assert counts(output) == (total, 0, 0)
    assert set(workers()) - {victim}
    assert sandbox.features() == alone.features()
    (raylet,) = [command for command in commands if "--raylet_socket_name" in command]
    assert "--node_ip_address=127.0.0.1" in raylet
    assert not any("UsageStatsHead" in command for command in commands)
