"""Label Studio's exports: its tasks, the answers in its cells, and the paths of its files."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

MARKER = "annotation_id"
"""A column that its CSV and JSON-MIN exports have, and that a flattened task is given."""
BOOKKEEPING = frozenset(
    {MARKER, "id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
)

_WRITTEN_ANSWER = re.compile(r'\[?\s*\{\s*"')
_SERVED = re.compile(r"(?:https?://[^/]+)?/data/(?:local-files/?\?d=/?([^&]+).*|(upload/.+))")
_UPLOAD_PREFIX = re.compile(r"/upload/\d+/[0-9a-f]{8}-([^/]+)$")


def is_task(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def flattened(task: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The task's data with a column for each question, and whether its annotators are split.

    A ground-truth annotation wins, and else the most frequent answer. A draw gives no answer.
    """
    made = [a for a in task["annotations"] if isinstance(a, dict) and not a.get("was_cancelled")]
    made = [annotation for annotation in made if annotation.get("ground_truth")] or made
    votes: dict[str, Counter[tuple[str, ...]]] = {}
    for annotation in made:
        answers: dict[str, set[str]] = {}
        for result in annotation.get("result") or ():
            if "from_name" in result and (names := _names_in(result.get("value"))):
                answers.setdefault(result["from_name"], set()).update(names)
        for question, chosen in answers.items():
            votes.setdefault(question, Counter())[tuple(sorted(chosen))] += 1
    record = {"id": task.get("id"), **task["data"], MARKER: made[0].get("id") if made else None}
    is_split = False
    for question, counts in votes.items():
        (answer, most), *others = counts.most_common(2)
        is_draw = any(count == most for _, count in others)
        record[question] = None if is_draw else _cell(list(answer))
        is_split |= is_draw
    return record, is_split


def answer_in(cell: Any) -> Any:
    """`{"choices": [...]}` and its like as one name or a list of them; any other cell as it is."""
    value = cell
    if isinstance(cell, str):
        if not _WRITTEN_ANSWER.match(cell):
            return cell
        try:
            value = json.loads(cell)
        except json.JSONDecodeError:
            return cell
    found = [_names_in(part) for part in (value if isinstance(value, list) else [value])]
    if not found or None in found:
        return cell
    return _cell(list(dict.fromkeys(name for names in found for name in names or ())))


def _cell(names: list[str]) -> str | list[str] | None:
    return names if len(names) > 1 else next(iter(names), None)


def _names_in(value: Any) -> list[str] | None:
    """None if `value` is no answer to a question of choices, ratings or labelled regions."""
    for key, answer in value.items() if isinstance(value, dict) else ():
        if key == "rating":
            return [str(answer)]
        if key == "taxonomy" and isinstance(answer, list):
            return [" > ".join(map(str, path)) for path in answer]
        if key.endswith(("choices", "labels")) and isinstance(answer, list):
            return [str(name) for name in answer]
    return None


def served_path(name: str) -> str | None:
    """The path of a file that Label Studio serves, without the server and the URL's escapes."""
    found = _SERVED.fullmatch(name)
    return "/" + unquote(found[1] or f"data/{found[2]}") if found else None


def name_before_upload(path: str) -> str | None:
    """Label Studio puts eight hexadecimal digits before the name of an uploaded file."""
    found = _UPLOAD_PREFIX.search(path)
    return found[1] if found else None
