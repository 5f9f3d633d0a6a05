"""What the project's encoders cost to run, for the `cost` protocol."""

import math
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from safetensors import safe_open

from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.data.digests import Digester
from trustfuse.evaluate.costs import Cost, measure
from trustfuse.extract.pins import Pins
from trustfuse.extract.runtime.devices import Device
from trustfuse.extract.runtime.engine import inference
from trustfuse.extract.selection import ExtractSettings, choose_encoders
from trustfuse.store.index import Index


def encoder_costs(project: Project, batch_size: int) -> dict[str, Cost]:
    """On the CPU in float32, like the heads, and on each encoder's own probe inputs."""
    settings = ExtractSettings.parse(project.params.extract, "extract")
    modalities = Index.open(project, TRAINING_INDEX).rows.modalities
    digester = Digester(project.digest_memory)
    pins, costs = Pins(project, digester), {}
    for name, chosen in choose_encoders(settings, modalities, project.root).items():
        spec = chosen.pinned(pins)
        if pin := spec.pin:
            folder = pin.fetch(project.root, digester)
            network = spec.encoder.load(folder, Device())
            if views := list(islice(cycle(network.probe()), batch_size)):
                parameters = _parameters(folder)
                with inference(spec.encoder, Device()):
                    costs[name] = measure(
                        partial(network.encode, network.arrange(views)), parameters, 4 * parameters
                    )
    return costs


def _parameters(folder: Path) -> int:
    """As many as the checkpoint holds."""
    total = 0
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "numpy") as weights:
            total += sum(math.prod(weights.get_slice(key).get_shape()) for key in weights.keys())  # noqa: SIM118
    return total
