"""A checkpoint's folder, and what its configuration says of it. Nothing here imports torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trustfuse.core.errors import UserError

_JOINT_TYPES = ("clip", "siglip", "metaclip_2")


class Checkpoint:
    def __init__(self, folder: Path | None, name: str | None = None) -> None:
        if folder is None:
            raise UserError("This encoder needs a `checkpoint`: a model hub name or a folder.")
        self.folder = folder
        self.name = name or str(folder)
        with self.loading("an encoder"):
            self.config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())

    @property
    def is_transformers(self) -> bool:
        """The other checkpoints name an `architecture` of timm or torchvision."""
        return "architecture" not in self.config

    @property
    def is_joint(self) -> bool:
        """Whether its image and text features are unit vectors in one shared space."""
        return self.config.get("model_type") in _JOINT_TYPES

    def weights(self) -> Path:
        """The one weights file of a timm or torchvision checkpoint."""
        path = self.folder / "model.safetensors"
        if not path.is_file():
            raise FileNotFoundError("it has no model.safetensors, and pickled weights are not read")
        return path

    @contextmanager
    def loading(self, role: str) -> Iterator[None]:
        """Report a library's failure to load this checkpoint as something the user can mend."""
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:
            if "out of memory" in str(error):
                raise
            detail = " ".join(str(error).split())[:300]
            raise UserError(
                f"The checkpoint '{self.name}' cannot be loaded as {role}: {detail}\n"
                "Check that `checkpoint` in params.yaml names a whole model for this kind of input."
            ) from error
