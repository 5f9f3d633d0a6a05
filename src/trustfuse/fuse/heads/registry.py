"""Which head a run in `params.yaml` trains. Imports no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trustfuse.core.errors import UserError
from trustfuse.core.project import REFERENCES
from trustfuse.core.registry import Registry

if TYPE_CHECKING:
    from trustfuse.fuse.head import Head

HEADS: "Registry[Head]" = Registry(
    "head",
    "trustfuse.fuse.heads.baselines",
    "trustfuse.fuse.head.Head",
    others={
        "trust": "trustfuse.fuse.heads.trust.head",
        "gmf": "trustfuse.fuse.heads.gmf.head",
        "gmf-literal": "trustfuse.fuse.heads.gmf.literal",
        "aemrl": "trustfuse.fuse.heads.aemrl.head",
    },
)

DEFAULT_HEAD = "trust"
HEAD_KEY = "head"


def head_name(run_name: str, raw_options: Mapping[str, Any] | None) -> str:
    """The run's own name, unless `head:` among its options names another or a `module.Class`."""
    name = (raw_options or {}).get(HEAD_KEY, "concat" if run_name == REFERENCES else run_name)
    if not isinstance(name, str):
        raise UserError(
            f"params.yaml: methods.{run_name}.{HEAD_KEY}: give a head's name or a module.Class."
        )
    return name
