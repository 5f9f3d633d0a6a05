"""A file that is written into a cell as base64 or as a `data:` URI."""

import base64
import re
from urllib.parse import unquote_to_bytes

from trustfuse.core.wording import shortened

_URI = re.compile(r"data:([\w.+-]+/[^,]*|;base64|),", re.IGNORECASE)
# `b'...'` is how pandas writes what `base64.b64encode` returns.
_BASE64 = re.compile(r"(?:b')?([A-Za-z0-9+/_\r\n-]+)=*\s*'?")
_SMALL_FILE_STARTS = (
    "/9j/",
    "_9j_",
    "iVBORw0KGg",
    "R0lGOD",
    "UklGR",
    "SUkqA",
    "TU0AK",
    "k05VTVBZ",
)
_LONGEST_NAME = 255


def is_embedded(text: str) -> bool:
    """A short path with no extension is valid base64 too, so a short cell must begin as a file."""
    if len(text) < 32:
        return False
    could_be = len(text) > _LONGEST_NAME or text.removeprefix("b'").startswith(_SMALL_FILE_STARTS)
    return bool(_URI.match(text) or (could_be and _BASE64.fullmatch(text)))


def embedded_bytes(text: str) -> bytes:
    """Raises `ValueError` for damaged base64."""
    payload = text
    if uri := _URI.match(text):
        data = unquote_to_bytes(text[uri.end() :])
        if not uri[1].lower().endswith(";base64"):
            return data
        payload = data.decode("latin-1")
    digits = "".join(payload.removeprefix("b'").split()).rstrip("='")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), "-_", validate=True)
    except ValueError:
        raise ValueError(
            f"'{shortened(text)}' is damaged base64. A spreadsheet cuts a cell short at 32,767 "
            "characters; write the table again without one, or give the files' paths."
        ) from None
