"""Lists and values in messages."""

from collections.abc import Iterable, Sequence

from trustfuse.core.errors import without_secrets

_SHOWN = 5
_MOST_CHARACTERS = 200


def shortened(item: object) -> str:
    """A cell can hold a whole file, so a message shows only the two ends of a long one."""
    text = without_secrets(str(item))  # Once shortened, a URL may not be told apart.
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:90]}…{text[-90:]}"


def some(items: Iterable[object], quote: str = "'") -> str:
    """The first few items, and how many more there are."""
    listed = list(items)
    shown = ", ".join(f"{quote}{shortened(item)}{quote}" for item in listed[:_SHOWN])
    return f"{shown} and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rows_named(ids: Iterable[object]) -> str:
    listed = list(ids)
    return f"{counted(len(listed), 'row')} ({some(listed, quote='')})"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Lines with a name on the left and figures to the right of it."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for name, *figures in table
    ]
