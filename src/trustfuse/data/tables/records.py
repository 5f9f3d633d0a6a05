"""JSON Lines, and a JSON array of objects."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.core.wording import counted
from trustfuse.data.tables import label_studio
from trustfuse.data.tables.cells import text_of
from trustfuse.data.tables.table import Table, positions_to_read

_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)


def read_json(location: str, text: str, wanted: Collection[str], every_row: bool) -> Table:
    text = _COMMENT.sub("", text)
    is_array = text[:100].lstrip().startswith("[")
    unit = "record" if is_array else "line"
    by_place = (
        dict(enumerate(parsed_json(location, text, 1), 1))
        if is_array
        else _lines(location, text, every_row)
    )
    if not by_place:
        raise UserError(f"{location} is empty.")
    places, records = list(by_place), list(by_place.values())
    problems, draws = {}, []
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            problems[row], records[row] = f"{unit} {places[row]} is not a JSON object", {}
            if not every_row:
                raise UserError(f'{location}, {problems[row]}. Write it as in {{"id": 1}}.')
        elif label_studio.is_task(record):
            records[row], is_split = label_studio.flattened(record)
            draws += [places[row]] * is_split
    keys = list({key: None for record in records for key in record})
    header = [text_of(key) for key in keys]
    cells: dict[int, Sequence[Any]] = {
        n: [record.get(keys[n]) for record in records] for n in positions_to_read(header, wanted)
    }
    notes = [
        f"In {counted(len(draws), 'task')} of {location}, such as {unit} {place}, no answer has "
        "the most annotators, so there is no label. Mark one annotation as the ground truth."
        for place in draws[:1]
    ]
    return Table(location, header, cells, places, unit, notes, row_problems=problems)


def _lines(location: str, text: str, every_row: bool) -> dict[int, Any]:
    """With `every_row`, a broken line gives None, unless no line at all is an object."""
    records: dict[int, Any] = {}
    first_error = None
    for number, line in enumerate(text.split("\n"), 1):
        if stripped := line.strip():
            try:
                records[number] = parsed_json(location, stripped.removesuffix(","), number)
            except UserError as error:
                if not every_row:
                    raise
                records[number], first_error = None, first_error or error
    if first_error and not any(isinstance(record, dict) for record in records.values()):
        raise first_error
    return records


def parsed_json(location: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{location}, line {first_line + error.lineno - 1} is not valid JSON: {error.msg} at "
            f"character {error.colno}. Write one whole object on each line, or one array of them."
        ) from None
