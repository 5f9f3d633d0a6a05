"""Small tables, and projects that prepare them."""

import csv

from trustfuse.core.project import Project
from trustfuse.data.dataset import parse_data
from trustfuse.data.loading import load_samples
from trustfuse.data.new_rows import new_samples
from trustfuse.data.prepare import prepare
from trustfuse.inference.input_settings import model_schema

TEXT_TABLE = {"dataset": "table", "table": "t.csv", "label": "label", "inputs": {"text": "text"}}


def reviews(count, start=0, **columns):
    """Rows of two alternating classes. Each further column is a function of the row's number."""
    return [
        {"id": f"r{n}", "text": f"review {n}", "label": "ab"[n % 2]}
        | {name: value(n) for name, value in columns.items()}
        for n in range(start, start + count)
    ]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def prepared(folder, rows, **options):
    write_rows(folder / "t.csv", rows)
    return prepare({**TEXT_TABLE, "id": "id", **options}, Project(folder))


def loaded(folder, content, **options):
    """The samples of a table that is given as its text or its bytes."""
    data = content if isinstance(content, bytes) else content.encode()
    (folder / options.get("table", "t.csv")).write_bytes(data)
    return load_samples({**TEXT_TABLE, **options}, folder)


def contents(samples, modality):
    """For each row, the locations or values of its sources."""
    return [[s.location or s.value for s in row.inputs[modality]] for row in samples.rows]


def touch(folder, *names):
    """Files whose bytes are their names, so that each has its own digest."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode())


def read_new(section, rows, base, classes=("a", "b"), roots=None, in_project=True):
    """New rows, as a model that was trained with this `data:` section reads them."""
    dataset = parse_data(section)
    schema = model_schema(dataset, dataset.modalities, base, {})
    known = dataset.media_roots(base) if in_project and section["dataset"] == "table" else {}
    return new_samples(schema, rows, classes, roots, known)
