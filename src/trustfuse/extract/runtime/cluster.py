"""Encoding on a Ray cluster. Ray places the tasks, and runs again those whose worker dies."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from trustfuse.core import process
from trustfuse.core.errors import UserError
from trustfuse.core.hashing import digest_json
from trustfuse.core.parallel import in_order
from trustfuse.data.digests import Digester
from trustfuse.extract.runtime.batches import Item, TaskResult, cut
from trustfuse.extract.runtime.worker import Worker
from trustfuse.extract.selection import EncoderSpec

LOCAL = "local"
_RETRIES = 5
# Two workers on a GPU let one decode while the other computes.
_GPU_SHARE = 0.5
_TASK_VIEWS = {"cpu": 64, "gpu": 1024}

_loaded: dict[str, Worker] = {}
"""The one encoder that this worker process holds."""


@contextmanager
def connected(address: str, root: Path) -> Iterator[None]:
    """Start a cluster on this machine, or join the one at `address`."""
    switches = {"RAY_USAGE_STATS_ENABLED": "0"}
    if address == LOCAL:
        # Despite its name, this is the switch that keeps Ray's ports on loopback on any system.
        switches["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with patch.dict(os.environ, switches), _ray_running(address, root):
        yield


@contextmanager
def _ray_running(address: str, root: Path) -> Iterator[None]:
    try:
        import ray
    except ImportError:
        raise UserError("Ray is not installed. Install trustfuse's `ray` extra.") from None
    # Workers import a user's own encoder from the project's folder.
    search_path = os.pathsep.join([str(root), *filter(None, [os.environ.get("PYTHONPATH")])])
    options = {"runtime_env": {"env_vars": {"PYTHONPATH": search_path}}, "logging_level": "error"}
    try:
        # Without a dashboard, Ray's API server runs only the usage module, and that asks cloud
        # metadata services about the machine even when usage reports are off.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address, include_dashboard=False if address == LOCAL else None, **options)
    except ConnectionError as error:
        raise UserError(f"There is no Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def run_on_cluster(
    spec: EncoderSpec, root: Path, exact: bool, items: Sequence[Item]
) -> Generator[TaskResult, None, None]:
    import ray

    resources = ray.cluster_resources()
    on_gpu = spec.encoder.uses_torch and resources.get("GPU", 0) > 0
    workers = max(1, int(resources["GPU"] / _GPU_SHARE if on_gpu else resources.get("CPU", 1)))
    # `max_calls=0` keeps a GPU worker, and so its model, alive between tasks.
    remote = ray.remote(num_gpus=_GPU_SHARE * on_gpu, max_retries=_RETRIES, max_calls=0)(_run)

    def result(reference: Any) -> TaskResult:
        try:
            return ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise UserError(f"Ray gave up on a task: {error} Finished rows are kept.") from None

    tasks = cut(items, _TASK_VIEWS["gpu" if on_gpu else "cpu"], workers)
    yield from in_order(tasks, lambda t: remote.remote(spec, root, exact, t), result, workers)


def _run(spec: EncoderSpec, root: Path, exact: bool, task: list[Item]) -> TaskResult:
    key = digest_json([spec.identity, exact])
    if key not in _loaded:
        process.take_over()
        _loaded.clear()
        # Digesting files afresh here also proves that this node sees the same ones.
        digester = Digester(Path(_scratch().name) / "digests.sqlite")
        folder = spec.pin.fetch(root, digester) if spec.pin else None
        _loaded[key] = Worker(spec, folder, exact, digester)
    return _loaded[key].run(task)


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="trustfuse-")
