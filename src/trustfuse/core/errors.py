"""Errors that reach the user as a message, without a traceback."""

import difflib
import re
from collections.abc import Iterable

_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"""(://[^?\n]{,2000}\?)[^\s'"]*[^\s'".,:;)]""")


def without_secrets(message: str) -> str:
    """The message without the query or password of any URL, which is where signatures go."""
    return _URL_PASSWORD.sub("...@", _URL_QUERY.sub(r"\1...", message))


class _ReportedError(Exception):
    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UserError(_ReportedError):
    """A mistake that the user can mend. The message names the file, row or key and the remedy."""


class MixedWidthsError(UserError):
    """The inputs of one modality differ in their numbers of features, columns or channels."""


class UnreadableInputError(_ReportedError):
    """One input cannot be read or decoded. It is listed with this reason and counts as absent."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
