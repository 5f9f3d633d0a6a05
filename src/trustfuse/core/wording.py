"""Lists in messages."""

from collections.abc import Iterable

_SHOWN = 5


def some(items: Iterable[object], quote: str = "'") -> str:
    """The first few items, and how many more there are."""
    listed = list(items)
    shown = ", ".join(f"{quote}{item}{quote}" for item in listed[:_SHOWN])
    return f"{shown} and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rows_named(ids: Iterable[object]) -> str:
    listed = list(ids)
    return f"{counted(len(listed), 'row')} ({some(listed, quote='')})"
