"""Where in a table one modality comes from."""

import re
from typing import Any, Self

from pydantic import model_validator

from trustfuse.core.options import Options
from trustfuse.core.samples import Kind
from trustfuse.data.dataset import Text, Texts


class InputSchema(Options):
    """Written in full, or as its kind alone."""

    kind: Kind
    column: Text | None = None
    """By default the modality's name."""
    root: Text | None = None
    """The folder that the column's paths start from. With it, a text column names text files."""
    columns: Texts = ()
    """Of a numeric modality."""
    categorical: Texts = ()
    """Those of `columns` that hold categories. The others must hold numbers."""
    file: Text | None = None
    """In place of a column: an array file with one entry for each row of the table."""
    array: Text | None = None
    """Which array to read, from `file` or from each file in the column."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        allowed = {
            "numeric": {"columns", "categorical"},
            "features": {"column", "root", "file", "array"},
            "series": {"column", "root", "file", "array"},
        }.get(self.kind, {"column", "root"})
        if extra := self.model_fields_set - allowed - {"kind"}:
            raise ValueError(f"the kind '{self.kind}' takes no '{min(extra)}'")
        if self.file and (self.column or self.root):
            raise ValueError("give either `file`, or `column` and `root`")
        if self.columns and (strays := set(self.categorical) - set(self.columns)):
            raise ValueError(f"'{min(strays)}' is categorical, so list it under `columns` too")
        return self

    def reads(self, modality: str) -> tuple[str, ...]:
        """The table's columns that it needs."""
        return () if self.file else self.columns or (self.column or modality,)


def file_and_array(text: str) -> tuple[str, str | None]:
    """The parts of `FILE[:ARRAY]`. A drive's or a URL's colon is part of the file."""
    found = re.fullmatch(r"(.+\.\w{2,5}):(?!\d+/)(.+)", text)
    return (found[1], found[2]) if found else (text, None)
