"""Renewed thresholds on disk: a small JSON file beside a model, which itself is never changed."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trustfuse.core.errors import UserError
from trustfuse.core.files import write_json
from trustfuse.core.hashing import digest_json
from trustfuse.core.project import Project
from trustfuse.fuse.decisions.layer import Calibration
from trustfuse.fuse.saved import read_manifest

FORMAT = 1
_NAME = "recalibration"


@dataclass(frozen=True)
class RecalibrationFile:
    path: Path
    made_for: str
    """A digest of the weights and the settings. Thresholds hold for no others."""

    @classmethod
    def of(cls, folder: Path, method: str, project: Project | None) -> Self:
        """`folder` holds the model. A project's is DVC's to replace, so the file lies elsewhere."""
        manifest = read_manifest(folder)
        entry = next(entry for entry in manifest["models"] if entry["name"] == method)
        made_for = digest_json([manifest["weights"], method, entry["decisions"]["settings"]])
        path = project.root / _NAME / f"{method}.json" if project else folder / f"{_NAME}.json"
        return cls(path, made_for)

    def read(self) -> Calibration | None:
        """None if there is no file, or if it was made for another model."""
        if not self.path.exists():
            return None
        try:
            stored = json.loads(self.path.read_bytes())
            intact = stored.pop("digest") == digest_json(stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            intact = False
        if not intact:
            raise UserError(
                f"{self.path} is damaged or was edited. Restore it, or delete it and run "
                "`trustfuse recalibrate` again."
            )
        if stored["format"] > FORMAT:
            raise UserError(f"{self.path} needs a newer trustfuse. Upgrade it.")
        fits = stored["made_for"] == self.made_for
        return Calibration.model_validate(stored["decisions"]) if fits else None

    def write(self, calibration: Calibration) -> Path | None:
        """Returns where the file that this one replaces is kept, if there was one."""
        decisions = calibration.model_dump(mode="json")
        stored = {"format": FORMAT, "made_for": self.made_for, "decisions": decisions}
        previous = self.path.with_suffix(".json.previous") if self.path.exists() else None
        try:
            if previous:
                shutil.copyfile(self.path, previous)
            write_json(self.path, {"digest": digest_json(stored), **stored})
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be written ({error.strerror}). Make its folder writable, or "
                "recalibrate a copy of the model."
            ) from None
        return previous
