"""Reading a text."""

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.decoding import MAX_CHARACTERS, decoding
from trustfuse.data.sources import decode_text, open_source

_TOO_LONG = f"the text is longer than the limit of {MAX_CHARACTERS:,} characters"
_MAX_BYTES = 4 * MAX_CHARACTERS


def read_text(source: Source) -> str:
    """A string, or the contents of a Unicode file."""
    text = source.value if isinstance(source.value, str) else _read_file(source)
    if len(text) > MAX_CHARACTERS:
        raise UnreadableInputError(_TOO_LONG)
    if not text.strip():
        raise UnreadableInputError("the text is empty")
    # Half an emoji, as a tweet cut short in JSON leaves it, makes tokenizers raise.
    return text.encode(errors="replace").decode()


def _read_file(source: Source) -> str:
    with open_source(source) as stream, decoding("UTF-8 text"):
        data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UnreadableInputError(_TOO_LONG)
        return decode_text(data)
