import csv
import re

import numpy as np
import pytest

from support.tables import contents, prepared, reviews, touch
from trustfuse.core.errors import UserError
from trustfuse.core.files import write_csv
from trustfuse.core.rows import ABSENT, UNKNOWN
from trustfuse.data.dataset import parse_data
from trustfuse.store.rows_file import RowsFile

PHOTOS = {"inputs": {"photo": "image", "text": "text"}}


def with_photos(folder, count, missing=0):
    touch(folder, *(f"{n}.jpg" for n in range(missing, count)))
    return reviews(count, photo=lambda n: f"{n}.jpg")


def test_a_clean_table_gets_a_summary_and_no_notes(tmp_path):
    assert prepared(tmp_path, reviews(100)).summary().splitlines() == [
        "100 rows: train 60, validation 10, calibration 10, test 20",
        "2 classes: a 50, b 50",
        "text (text): 100 present, 0 absent",
    ]


def test_a_missing_file_is_absent_and_listed(tmp_path):
    result = prepared(tmp_path, with_photos(tmp_path, 60, missing=1), **PHOTOS)
    assert result.rows.inputs["photo"][0] == ABSENT
    assert [(u.id, u.modality) for u in result.unreadable] == [("r0", "photo")]
    assert "0.jpg: no such file" in (tmp_path / ".trustfuse/unreadable.csv").read_text()


def test_many_missing_files_fail_and_both_remedies_work(tmp_path):
    rows = with_photos(tmp_path, 50, missing=10)
    with pytest.raises(UserError, match=r"(?s)10 of 100.*max_unreadable: 0.11.*require: \['photo"):
        prepared(tmp_path, rows, **PHOTOS)
    assert len(prepared(tmp_path, rows, **PHOTOS, max_unreadable=0.11).rows) == 50
    assert len(prepared(tmp_path, rows, **PHOTOS, require=["photo"]).rows) == 40


def test_when_no_path_resolves_the_folder_is_suggested_whatever_is_allowed(tmp_path):
    rows = with_photos(tmp_path / "media/photos", 20)
    with pytest.raises(UserError, match=r"media/photos'.*data.inputs.photo.root"):
        prepared(tmp_path, rows, **PHOTOS, max_unreadable=1, require="photo")


def test_unlabelled_rows_are_kept_and_rows_with_no_input_are_not(tmp_path):
    rows = reviews(40)
    rows[0]["label"], rows[1]["text"] = "", " "
    result = prepared(tmp_path, rows)
    assert (result.rows.splits[0], result.rows.targets[0]) == ("unlabelled", UNKNOWN)
    assert [row.id for row in result.samples.rows] == result.rows.ids.tolist()
    assert "Left out 1 row (r1) with no input" in result.summary()


def test_numbered_classes_are_in_numeric_order(tmp_path):
    rows = reviews(60, label=lambda n: ["10", "2.0", "2", "NA"][n % 4])
    assert prepared(tmp_path, rows).rows.task.classes == ("2", "10")


def test_label_columns_give_multilabel_targets_with_unknowns(tmp_path):
    rows = reviews(40, cat=lambda n: [1, 0, -1, ""][n % 4], dog=lambda n: ["", "x"][n % 2])
    targets = prepared(tmp_path, rows, label=["cat", "dog"]).rows.targets
    assert targets[:4].tolist() == [[1, 0], [0, 1], [UNKNOWN, 0], [UNKNOWN, 1]]


@pytest.mark.parametrize("column", ["photo", "text", "copy"])
def test_paths_and_texts_are_not_shared_as_ids_unless_asked(tmp_path, column):
    rows = [{**row, "copy": f"scans/{row['photo']}"} for row in with_photos(tmp_path, 20)]
    assert prepared(tmp_path, rows, **PHOTOS, id=column).rows.ids[:2].tolist() == ["1", "2"]
    published = prepared(tmp_path, rows, **PHOTOS, id=column, publish_ids=True)
    assert published.rows.ids[0] == rows[0][column]


def test_filters_and_renaming_apply_and_keep_row_numbers(tmp_path):
    rows = reviews(120, label=lambda n: "abcd"[n % 4], year=lambda n: 2020 + n % 3)
    options = {"keep": {"year": [2021, 2022]}, "drop": {"label": "d"}, "rename_labels": {"c": "a"}}
    result = prepared(tmp_path, rows, id=None, **options).rows
    assert result.task.classes == ("a", "b")
    assert result.ids.tolist() == [str(n + 1) for n in range(120) if n % 3 and n % 4 != 3]


def test_a_filter_that_matches_nothing_is_a_mistake(tmp_path):
    with pytest.raises(UserError, match=r"no row has 'frontl'.*Did you mean 'frontal'"):
        prepared(tmp_path, reviews(20, view=lambda n: "frontal"), drop={"view": "frontl"})


def test_a_pilot_sample_does_not_depend_on_order(tmp_path):
    forward = prepared(tmp_path / "a", reviews(200), pilot=40).rows.ids
    backward = prepared(tmp_path / "b", reviews(200)[::-1], pilot=40).rows.ids
    assert len(forward) == 40
    assert forward.tolist() == backward.tolist()[::-1]


def test_label_words_are_pointed_out_and_masking_leaves_no_trace(tmp_path):
    dishes = ["apple_pie", "COVID-19"]
    rows = reviews(60, label=lambda n: dishes[n % 2])
    for n, row in enumerate(rows):
        row["text"] = f"pier {['Apple Pies', 'covid19 covid'][n % 2]} at {n}"
    assert "Label words in 'text'" in prepared(tmp_path, rows).summary()
    masked = prepared(tmp_path, rows, mask_label_words=True)
    assert contents(masked.samples, "text") == [[f"pier at {n}"] for n in range(60)]
    assert "Label words" not in masked.summary()


@pytest.mark.parametrize(
    ("columns", "options", "finding"),
    [
        ({"label": lambda n: "odd" if n == 7 else "ab"[n % 2]}, {}, "one row.*'odd' \\(row r7\\)"),
        (
            {"label": lambda n: "new" if n > 96 else "ab"[n % 2], "s": lambda n: n // 80},
            {"split": "s", "split_names": {0: "train", 1: "test"}},
            "'new' \\(only in test\\)",
        ),
        ({"label": lambda n: ["a", "b", "a; b"][n % 3]}, {}, "like lists.*'a; b' in line 4.*';'"),
        ({"label": lambda n: ["['a']", "['a', 'b']"][n % 2]}, {}, "look like lists"),
        ({"patient_id": lambda n: n // 3}, {}, "'patient_id' looks like an id"),
        (
            {"note": lambda n: f"n{n}" if n % 2 else ""},
            {"inputs": {"text": "text", "note": "text"}},
            "'note' is absent in 100% of the rows of 'a' and 0%",
        ),
        (
            {"text": lambda n: f"t{n % 98}", "s": lambda n: "train" if n < 80 else "test"},
            {"split": "s"},
            "Duplicates across splits: 2 rows \\(r98, r99\\)",
        ),
        (
            {"g": lambda n: n % 99, "s": lambda n: "train" if n < 80 else "test"},
            {"split": "s", "group": "g"},
            "Groups across splits: 1 row \\(r99\\)",
        ),
        ({"text": lambda n: f"t{n % 99}"}, {}, "different labels: r0 = r99"),
    ],
)
def test_a_finding_names_its_class_row_or_column(tmp_path, columns, options, finding):
    assert re.search(finding, prepared(tmp_path, reviews(100, **columns), **options).summary())


@pytest.mark.parametrize(
    ("label", "message"),
    [(lambda n: "a", "only the class 'a'"), (lambda n: f"item {n}", "40 different labels")],
)
def test_labels_that_are_not_classes_are_refused(tmp_path, label, message):
    with pytest.raises(UserError, match=message):
        prepared(tmp_path, reviews(40, label=label))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "set data.dataset"),
        ({"dataset": "mvsb"}, "Did you mean 'mvsa'"),
        ({"dataset": "demo", "pilots": 5}, "Did you mean 'pilot'"),
        ({"dataset": "demo", "splitting": {"test": 0.9}}, "less than 1"),
        (
            {"dataset": "table", "table": "t", "label": "y", "inputs": {"Y": "text"}},
            "both the label",
        ),
    ],
)
def test_a_wrong_section_names_its_key(section, message):
    with pytest.raises(UserError, match=message):
        parse_data(section)


def test_written_cells_never_run_as_formulas_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", " @x", "-2+3", "a\r=b", "-1", -0.5, None, float("nan"), "é"]
    write_csv(tmp_path / "out.csv", ["+p"], [cells])
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        header, row = csv.reader(file)
    assert header == ["'+p"]
    assert row == ["'=1+1", "' @x", "'-2+3", "a\n=b", "-1", "-0.5", "", "", "é"]


def test_slices_reach_the_rows_file_and_a_column_of_names_is_refused(tmp_path):
    rows = reviews(40, site=lambda n: ["North", "north ", "South", ""][n % 4])
    RowsFile(prepared(tmp_path, rows, slices=["site"]).rows).write(tmp_path / "rows.parquet")
    found = RowsFile.read(tmp_path / "rows.parquet").rows.take(np.arange(4)).slices
    assert found["site"].tolist() == ["north", "north", "south", ""]
    with pytest.raises(UserError, match="'text' has 40 different values"):
        prepared(tmp_path, rows, slices=["text"])
