import csv
import gzip
import io
import json
import unicodedata
from datetime import UTC, datetime

import fsspec
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from support.tables import TEXT_TABLE, contents, loaded, touch
from trustfuse.core.errors import UserError
from trustfuse.data.loading import load_samples
from trustfuse.data.tables.formats import read_table

CLEAN = 'id,text,label\n007,"Café, ""bon""",good\n008,NA,None\n009,,good\n'
RECORDS = [
    {"id": "007", "text": 'Café, "bon"', "label": "good"},
    {"id": "008", "text": "NA", "label": "None"},
    {"id": "009", "text": None, "label": "good"},
]
GRID = [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]


def workbook(merged=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(records):
    parquet.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def as_lines(records):
    return "\n".join(map(json.dumps, records))


SAVED = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "semicolons": 'sep=;\nid;text;label\n007;"Café, ""bon""";good\n008;NA;None\n009;;good\n;;\n',
    "unquoted tabs": 'id\ttext\tlabel\n007\tCafé, "bon"\tgood\n008\tNA\tNone\n009\t\tgood\n',
    "title and gaps": "Export, 2024\n\n" + CLEAN.replace("\n008", "\n,,\n \n008") + "Total,,\n",
    "header case": CLEAN.replace("id,text,label", "ID , Text,LABEL"),
    "two files joined": CLEAN.replace("009", "id,text,label\n009"),
    "a stray spelling": CLEAN.replace(",,good", ",, Good."),
    "json lines": as_lines(RECORDS),
    "json array": f"// exported\n{json.dumps(RECORDS, indent=1)}\n",
    "parquet": as_parquet(RECORDS),
    "xlsx": workbook(notes=[["Read me"]], data=[["Title"], [], *GRID]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    samples = loaded(tmp_path, SAVED[form], id="id", table="t.json" if "json" in form else "t.csv")
    assert [row.id for row in samples.rows] == ["007", "008", "009"]
    assert contents(samples, "text") == [['Café, "bon"'], ["NA"], []]
    assert [row.labels for row in samples.rows] == [("good",), ("None",), ("good",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8.*cp1252"),
        (CLEAN.replace("label", "lable"), "no column 'label'. Did you mean 'lable'"),
        (CLEAN + "010,one, two,good\n", "line 5 has 4 cells"),
        (CLEAN + "010,cut", "line 5 has 2 cells"),
        (CLEAN + '010,"open,good\n011,b,good\n', "line 5: a cell opens with a quote"),
        (CLEAN + "007,again,good\n", "line 5.*'007' is also in line 2"),
        ("id,text,text,label\n1,a,b,c\n", "2 columns 'text'"),
        (as_lines(RECORDS) + "\n{", "line 4 is not valid JSON"),
        (as_parquet(RECORDS)[:-20], "not a whole Parquet file"),
        (workbook(a=GRID)[:500], "cannot be read as a workbook"),
        (workbook(a=GRID, b=GRID), "sheets 'a', 'b'"),
        ("", "is empty"),
    ],
    ids=range(12),
)
def test_an_ambiguous_or_broken_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        loaded(tmp_path, content, id="id")


def test_a_named_encoding_or_sheet_settles_it(tmp_path):
    assert contents(loaded(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252"), "text")[0] == [
        'Café, "bon"'
    ]
    assert len(loaded(tmp_path, workbook(a=GRID, b=GRID[:2]), sheet="b").rows) == 1


def test_quotes_in_unquoted_tab_separated_text_swallow_no_row(tmp_path):
    samples = loaded(tmp_path, 'text\tlabel\n"open\ta\nplain\tb\nshut"\ta\n')
    assert contents(samples, "text") == [['"open'], ["plain"], ['shut"']]


def test_a_merged_cell_gives_its_value_to_each_of_its_rows(tmp_path):
    samples = loaded(tmp_path, workbook("B2:B3", data=[["text", "label"], ["a", 1], ["b"]]))
    assert [row.labels for row in samples.rows] == [("1",), ("1",)]


@pytest.mark.parametrize(
    ("content", "cells", "broken"),
    [
        ("a,b\n1,x\n,\n\n2,y\n,\n\n\n", ["1", "", "2", ""], []),
        ('a\n\n1\n\n2\n""\n\n', ["", "1", "", "2", ""], []),
        ("a,b,c\n1,2,3\naverage,12.5,\n", ["1", "average"], []),
        ("a,b\n1,x,y\n2\na,b\n3,z\n", ["1", "2", "a", "3"], [0, 1, 2]),
        ('{"a": 1}\n{}\n{"a": \nnull\n{}\n', ["1", "", "", "", ""], [2, 3]),
        (workbook(s=[["a", "b"], [1, 2], [], [3, 4]]), ["1", "", "3"], []),
    ],
    ids=range(6),
)
def test_every_row_keeps_blank_broken_and_total_rows(tmp_path, content, cells, broken):
    (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(str(tmp_path / "t"), ["a", "b"], every_row=True)
    assert table.texts("a") == cells
    assert list(table.row_problems) == broken
    assert list(table.take(range(1, len(table))).row_problems) == [n - 1 for n in broken if n]


def test_a_long_cell_is_read_and_the_csv_limit_of_the_program_stays(tmp_path):
    before = csv.field_size_limit(1000)
    try:
        assert contents(loaded(tmp_path, f"text,label\n{'x' * 5000},a\n"), "text") == [["x" * 5000]]
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


def test_a_table_and_its_media_may_be_urls(tmp_path):
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/t.csv", b"photo,label\nimg/a.jpg,x\n")
    section = {
        **TEXT_TABLE,
        "table": f"memory://{tmp_path.name}/t.csv",
        "inputs": {"photo": "image"},
    }
    assert contents(load_samples(section, tmp_path), "photo") == [
        [f"memory://{tmp_path.name}/img/a.jpg"]
    ]


def numbers(folder, cells, **options):
    content = "label;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    samples = loaded(folder, content, inputs={"x": "numeric"}, **options)
    return [row[0][0] if row else None for row in contents(samples, "x")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "1,234", "2e3", "n/a", "#DIV/0!"], [1.5, 1234, 2000, None, None]),
        (["1,5", "1.234", "1\xa0234,5"], [1.5, 1234, 1234.5]),
        (["($1,200.50)", "$3", "-$4"], [-1200.5, 3, -4]),
        (["\u22122 kg", "3.5 kg"], [-2, 3.5]),
    ],
)
def test_numbers_are_read_in_the_notation_that_their_column_proves(tmp_path, cells, expected):
    assert numbers(tmp_path, cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["7", "1,234"], "line 3.*data.decimal"),
        (["7", "1.234"], "line 3.*data.decimal"),
        (["7", "about 8"], "'about 8' is not a number"),
        (["7 kg", "8 lb"], "'8 lb' has a unit"),
        (["7", "5k"], "'5k' has a unit"),
    ],
)
def test_a_number_is_never_guessed(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        numbers(tmp_path, cells)


def test_the_decimal_option_settles_an_ambiguous_column(tmp_path):
    assert numbers(tmp_path, ["1,234"], decimal=",") == [1.234]
    assert numbers(tmp_path, ["1,234"], decimal=".") == [1234]


def days(folder, cells, **options):
    content = "text;label;day\n" + "".join(f"t;a;{cell}\n" for cell in cells)
    rows = loaded(folder, content, time="day", **options).rows
    return [datetime.fromtimestamp(row.time, UTC).strftime("%Y-%m-%d") for row in rows]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-01-30T23:30:00-02:00"],
        ["01/02/2024", "31/01/2024 14:05"],
        ["2/1/24", "1/31/24"],
        ["01.02.2024", "January 31, 2024"],
    ],
)
def test_dates_are_read_in_the_order_that_their_column_proves(tmp_path, cells):
    assert days(tmp_path, cells) == ["2024-02-01", "2024-01-31"]


def test_day_and_month_are_never_guessed(tmp_path):
    with pytest.raises(UserError, match=r"line 2.*day_first"):
        days(tmp_path, ["01/02/2024"])
    assert days(tmp_path, ["01/02/2024"], day_first=False) == ["2024-01-02"]
    with pytest.raises(UserError, match="another order"):
        days(tmp_path, ["31/01/2024", "01/31/2024"])


def test_a_misspelt_split_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"'tarin' is not a split. Did you mean 'train'"):
        loaded(tmp_path, "text,label,s\na,b,tarin\n", split="s")


def test_lists_of_labels_come_from_a_separator_or_from_list_cells(tmp_path):
    typed = loaded(tmp_path, "text;label\nt;a, b\nt;['b']\nt;[]\nt;\n", label_separator=",")
    cells = [{"text": "t", "label": label} for label in (["a", "b"], ["b"], [], None)]
    for samples in (typed, loaded(tmp_path, as_lines(cells))):
        assert samples.multilabel
        assert [row.labels for row in samples.rows] == [("a", "b"), ("b",), (), None]


def test_single_letters_and_named_labels_keep_their_case(tmp_path):
    content = "text,label\nt,a\nt,A\nt,mW\nt,MW\n"
    samples = loaded(tmp_path, content, rename_labels={"mW": "mW", "MW": "MW"})
    assert [row.labels[0] for row in samples.rows] == ["a", "A", "mW", "MW"]


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("a.jpg; b.png", ["a.jpg", "b.png"]),
        ("a.jpg,b.png", ["a.jpg", "b.png"]),
        ("['a.jpg', 'b.png']", ["a.jpg", "b.png"]),
        (["a.jpg", "b.png"], ["a.jpg", "b.png"]),
        ("Smith, J.jpg|b.png", ["Smith, J.jpg", "b.png"]),
        ("[1] $x; y.jpg", ["[1] $x; y.jpg"]),
        ("sub\\a.jpg", ["sub/a.jpg"]),
        ("N/A", []),
    ],
)
def test_a_media_cell_may_list_several_files(tmp_path, cell, names):
    samples = loaded(tmp_path, as_lines([{"m": cell, "label": "a"}]), inputs={"m": "image"})
    assert contents(samples, "m") == [[f"{tmp_path}/{name}" for name in names]]


def test_a_file_is_found_when_its_accents_are_stored_the_other_way(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "é.jpg"))
    ((location,),) = contents(loaded(tmp_path, "m,label\né.jpg,a\n", inputs={"m": "image"}), "m")
    assert (tmp_path / location).exists()


def test_an_array_file_stays_aligned_with_filtered_rows(tmp_path):
    np.save(tmp_path / "f.npy", [[0, 1], [2, 3], [np.nan, np.nan]])
    options = {"inputs": {"f": {"kind": "features", "file": "f.npy"}}, "drop": {"label": "x"}}
    found = contents(loaded(tmp_path, "label\nx\na\nb\n", **options), "f")
    assert [[values.tolist() for values in row] for row in found] == [[[2, 3]], []]
    with pytest.raises(UserError, match=r"\(3, 2\).*4 rows"):
        loaded(tmp_path, "label\nx\na\nb\nc\n", **options)
