"""`list`: everything that `params.yaml` can name."""

from trustfuse.data.corruption import CORRUPTIONS
from trustfuse.data.dataset import DATASETS
from trustfuse.evaluate.perturbations import LATENT_CORRUPTIONS
from trustfuse.evaluate.protocol import PROTOCOLS
from trustfuse.extract.encoder import ENCODERS
from trustfuse.fuse.heads.registry import HEADS


def available() -> dict[str, list[str]]:
    return {
        "methods": HEADS.names(),
        "encoders": ENCODERS.names(),
        "datasets": DATASETS.names(),
        "corruptions": sorted([*CORRUPTIONS.names(), *LATENT_CORRUPTIONS]),
        "protocols": PROTOCOLS.names(),
    }
