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
        return self.model_type in _JOINT_TYPES

    @property
    def model_type(self) -> str:
        return self.config.get("model_type") or self.config.get("architecture", "")

    def json(self, name: str) -> Any:
        """A file of settings, which is as good as empty if it is not there."""
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise ValueError(f"its {name} is not valid JSON ({error})") from None

    def weights(self) -> Path:
        """The one weights file of a timm or torchvision checkpoint."""
        path = self.folder / "model.safetensors"
        if not path.is_file():
            raise FileNotFoundError("it has no model.safetensors, and pickled weights are not read")
        return path

    def unsupported(self, reason: str) -> NotImplementedError:
        """For `loading` to report. An unknown pair of models fails for that reason above all."""
        if {"text_config", "vision_config"} <= self.config.keys() and not self.is_joint:
            reason = (
                "has a part for texts and one for pictures, and of such models only CLIP, "
                "MetaCLIP 2 and SigLIP at a fixed resolution (not NaFlex) are supported"
            )
        return NotImplementedError(f"a {self.model_type} model {reason}")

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
            detail = " ".join(str(error).split())[:300].rstrip(".")
            remedy = (
                "Name another under extract.encoders in params.yaml, or write an encoder for it."
                if isinstance(error, NotImplementedError)
                else "Check that `checkpoint` in params.yaml names a whole model for such inputs."
            )
            raise UserError(
                f"The checkpoint '{self.name}' cannot be loaded as {role}: {detail}.\n{remedy}"
            ) from error
