"""Pinning a checkpoint to the digest of its files, so that keys need no weights at hand."""

import json
import threading
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from trustfuse.core.errors import UserError
from trustfuse.core.files import write_json
from trustfuse.core.hashing import digest_json
from trustfuse.core.project import Project
from trustfuse.data.digests import Digester
from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.text_recipe import RECIPE_FILES, has_own_recipe

# The files that decide a model's features. Pickled weights are left out on purpose.
_MODEL_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "*processor_config.json",
    "tokenizer*",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
]
_STUB_BYTES = 200
_HUB_LOCK = threading.Lock()


@dataclass(frozen=True)
class Pin:
    name: str
    """A model hub repository or, if there is no revision, a folder."""
    revision: str | None
    digest: str
    joint: bool
    """Whether its image and text features share one space."""
    own_recipe: bool | None = None
    """Whether texts follow the checkpoint's own recipe, whose files the digest then covers.

    A folder can gain one, so False says that it has none yet. With None it is never looked for.
    """

    def entry(self) -> dict[str, Any]:
        """As `encoders.lock` and a trained head store it."""
        return {k: v for k, v in asdict(self).items() if v is not None or k != "own_recipe"}

    def files(self, folder: Path) -> list[str]:
        """Those that the digest covers, relative to `folder`."""
        return _files(folder, self.own_recipe)

    def at(self, folder: str) -> "Pin":
        """The same files, in a folder."""
        return replace(self, name=folder, revision=None)

    def fetch(self, root: Path, digester: Digester) -> Path:
        """A folder that holds exactly the pinned files. `root` anchors a relative name."""
        if self.revision is None:
            folder = _local(self.name, root)
        else:
            cached = _snapshot(self.name, self.revision, self.own_recipe, offline=True)
            if cached and _digest(cached, self.own_recipe, digester) == self.digest:
                return cached
            folder = _download(self.name, self.revision, self.own_recipe)
        if _digest(folder, self.own_recipe, digester) != self.digest:
            raise UserError(
                f"The files of '{self.name}' are missing, or are not the ones that were pinned. "
                "Restore them, or delete its entry in encoders.lock to encode everything anew."
            )
        return folder


class Pins:
    """The project's `encoders.lock`. Entries stay, so an earlier choice finds its rows again."""

    def __init__(self, project: Project, digester: Digester) -> None:
        self._project, self._digester = project, digester
        path = project.encoders_lock
        try:
            entries = json.loads(path.read_bytes()) if path.exists() else {}
            self._pins = {checkpoint: Pin(**entry) for checkpoint, entry in entries.items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"encoders.lock is not valid ({error}). After a merge, keep the entries of both "
                "sides; otherwise restore it with git."
            ) from None

    def of_folder(self, checkpoint: str) -> Pin | None:
        """A folder is pinned to what it holds now; one that is not here, to what it held."""
        folder = _local(checkpoint, self._project.root)
        if _is_whole(folder):
            self._pins[checkpoint] = self._pin(checkpoint, None, folder)
        pin = self._pins.get(checkpoint)
        return pin if pin and pin.revision is None else None

    def of(self, checkpoint: str) -> Pin:
        self.of_folder(checkpoint)
        if checkpoint not in self._pins:
            is_path = checkpoint.startswith((".", "~")) or Path(checkpoint).is_absolute()
            if is_path or _local(checkpoint, self._project.root).is_dir():
                raise UserError(
                    f"The encoder folder {checkpoint} is missing, or lacks config.json or "
                    "model.safetensors. "
                    "Correct it under extract.encoders in params.yaml."
                )
            name = _hub_name(checkpoint)
            folder = _download(name, None, with_recipe=True)
            self._pins[checkpoint] = self._pin(name, folder.name, folder)
        return self._pins[checkpoint]

    def with_digest(self, digest: str) -> Pin:
        """A trained head knows a folder's checkpoint only by this."""
        pins = [pin for pin in self._pins.values() if pin.digest == digest]
        if not pins:
            raise UserError(
                "The head was trained with an encoder folder that encoders.lock no longer lists "
                "with the same files. Restore both, or run `dvc repro` to train on the new ones."
            )
        return max(pins, key=lambda pin: _local(pin.name, self._project.root).is_dir())

    def save(self) -> None:
        entries = {name: self._pins[name].entry() for name in sorted(self._pins)}
        write_json(self._project.encoders_lock, entries)

    def _pin(self, name: str, revision: str | None, folder: Path) -> Pin:
        checkpoint = Checkpoint(folder)
        own_recipe: bool | None = has_own_recipe(checkpoint)
        if revision is not None:
            own_recipe = own_recipe or None
        else:
            # The same model keeps the features that heads were trained on, even once it is moved.
            digest = _digest(folder, None, self._digester)
            earlier = [pin for pin in self._pins.values() if pin.revision is None]
            if any(pin.own_recipe is None and pin.digest == digest for pin in earlier):
                own_recipe = None
        digest = _digest(folder, own_recipe, self._digester)
        return Pin(name, revision, digest, checkpoint.is_joint, own_recipe)


def _patterns(with_recipe: bool | None) -> list[str]:
    return _MODEL_FILES + RECIPE_FILES if with_recipe else _MODEL_FILES


def _files(folder: Path, with_recipe: bool | None) -> list[str]:
    paths = {path for pattern in _patterns(with_recipe) for path in folder.glob(pattern)}
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _is_whole(folder: Path) -> bool:
    """A clone may hold a model's configuration without its weights, or with Git LFS stubs."""
    sizes = [path.stat().st_size for path in folder.glob("model*.safetensors")]
    return (folder / "config.json").is_file() and min(sizes, default=0) > _STUB_BYTES


def _local(checkpoint: str, root: Path) -> Path:
    return root / Path(checkpoint).expanduser()


def _digest(folder: Path, with_recipe: bool | None, digester: Digester) -> str:
    names = _files(folder, with_recipe)
    digests = digester.files([str(folder / name) for name in names])
    return digest_json({name: str(digests[str(folder / name)]) for name in names})


def _hub_name(checkpoint: str) -> str:
    if "/" not in checkpoint:
        import timm

        if timm.is_model(checkpoint):
            try:
                return timm.get_pretrained_cfg(checkpoint).hf_hub_id or checkpoint
            except RuntimeError as error:
                raise UserError(f"timm has no weights for '{checkpoint}': {error}") from None
    return checkpoint


def _snapshot(
    name: str, revision: str | None, with_recipe: bool | None, offline: bool
) -> Path | None:
    from huggingface_hub import constants, snapshot_download

    try:
        # The client reads its environment variable only at import, and this at every request.
        with _HUB_LOCK, patch.object(constants, "HF_HUB_DISABLE_TELEMETRY", True):
            return Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=_patterns(with_recipe),
                    ignore_patterns="[!0-9]*/*" if with_recipe else "*/*",
                    local_files_only=offline,
                )
            )
    except FileNotFoundError:
        if offline:
            return None
        raise


def _download(name: str, revision: str | None, with_recipe: bool | None) -> Path:
    try:
        folder = _snapshot(name, revision, with_recipe, offline=False)
    except Exception as error:  # The hub's client raises its HTTP library's types too.
        raise UserError(
            f"The encoder '{name}' is not a folder here and could not be downloaded "
            f"({str(error).strip().splitlines()[0]}). Check its name under extract.encoders in "
            "params.yaml, and the connection."
        ) from error
    if folder is None or not any(folder.glob("*.safetensors")):
        raise UserError(f"'{name}' has no safetensors weights, and pickled ones are not read.")
    return folder
