"""Column types: what `init` decides, and how a cell is read by its type."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest

from support.tables import contents, loaded, reviews, write_rows
from trustfuse.core.errors import UserError
from trustfuse.data.schema import ColumnType, SeenValues
from trustfuse.data.tables.columns import read_column, read_feature
from trustfuse.data.tables.table import Table
from trustfuse.pipeline.data_section import table_section

NUMBER = {"type": "number", "decimal": "."}


def decided(folder, cells, name="x", **options):
    rows = reviews(len(cells), **{name: cells.__getitem__})
    path = write_rows(folder / "t.csv", rows)
    return table_section(str(path), "label", {"numeric": [f"n={name}"]}, folder, **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "2", "n/a"], NUMBER),
        (
            ["1,5 kg", "1.200 KG"],
            {"type": "number", "unit": "kg", "decimal": ",", "thousands": "."},
        ),
        (["$1,200.50", "$3"], NUMBER | {"unit": "$", "thousands": ","}),
        (["0", "1", "1.0"], "boolean"),
        (["Yes", "no", ""], "boolean"),
        (["0", "0"], NUMBER),
        (["F", "F"], "category"),
        (["00501", "60614"], "category"),
        (["3a", "2B", "7"], "category"),
        (["May", "June"], "category"),
        (["01", "001"], {"type": "category", "exact": True}),
        (["2024-01-31", "2023-05-06"], {"type": "date", "format": "%Y-%m-%d"}),
        (["01/02/2024", "31/01/2024"], {"type": "date", "format": "%d/%m/%Y"}),
        (["2/1/24", "1/31/24"], {"type": "date", "format": "%m/%d/%y"}),
        (["3 March 2024", "9 May 2023"], {"type": "date", "format": "%d %B %Y"}),
    ],
)
def test_a_columns_type_is_decided_from_its_cells(tmp_path, cells, expected):
    assert decided(tmp_path, cells).section["column_types"] == {"x": expected}


def test_a_files_own_types_and_the_flag_make_categories_of_numbers(tmp_path):
    frame = pd.DataFrame(reviews(4, store=lambda n: 3 * n, ward=lambda n: 5 * n, age=int))
    frame = frame.astype({"store": "category"}).assign(day=date(2024, 1, 2))
    frame.to_parquet(tmp_path / "t.parquet")
    roles = {"numeric": ["n=store,ward,age,day"]}
    draft = table_section(str(tmp_path / "t.parquet"), "label", roles, tmp_path, [], ["WARD"])
    types = draft.section["column_types"]
    assert [types["store"], types["ward"], types["age"]] == ["category", "category", NUMBER]
    assert types["day"]["type"] == "date"
    assert "store, ward  category" in draft.schema_table()
    with pytest.raises(UserError, match="Did you mean 'ward'"):
        table_section(str(tmp_path / "t.parquet"), "label", roles, tmp_path, [], ["wart"])


@pytest.mark.parametrize(
    ("name", "first", "pointed_out"),
    [("shop", 3, True), ("area", 94100, True), ("bedrooms", 1, False), ("built", 1990, False)],
)
def test_whole_numbers_that_may_be_codes_are_pointed_out(tmp_path, name, first, pointed_out):
    notes = decided(tmp_path, [first + n % 6 for n in range(60)], name).notes
    assert any("--categorical" in note and name in note for note in notes) == pointed_out


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-31", "2024-02-01", "soon"], "line 4.*'soon' is not a date"),
        (["01/02/2024", "03/04/2024"], "--day-first"),
        (["1", "2", "1e39"], "line 4.*too large"),
    ],
)
def test_a_training_cell_that_does_not_fit_is_refused(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        decided(tmp_path, cells)


def test_the_settings_for_a_whole_table_win_over_a_columns_type(tmp_path):
    types = {"x": "number", "y": "number", "z": {"type": "date", "format": "%m/%d/%Y"}}
    inputs = {"n": {"kind": "numeric", "columns": ["x", "y", "z"], "categorical": ["y"]}}
    options = {"column_types": types, "inputs": inputs, "decimal": ",", "day_first": True}
    samples = loaded(tmp_path, "label;x;y;z\na;1.234;07;03/01/2020\n", **options)
    assert contents(samples, "n") == [[(1234, "07", 2)]]


KG, COMMA = {"type": "number", "unit": "kg"}, {"type": "number", "decimal": ",", "thousands": "."}
DAY_FIRST = {"type": "date", "format": "%d/%m/%Y"}
FEBRUARY = datetime(2024, 2, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("column", "spellings", "value"),
    [
        (KG, ["70 kg", "70KG", "70", 70, "70,0 kg"], 70),
        (COMMA, ["1.234", "1234", "1 234,0", 1234.0], 1234),
        ("boolean", [True, 1, 1.0, "1", "TRUE", "yes"], 1),
        ("category", ["00501", "501", 501, 501.0], "501"),
        ("category", [True, "1", "True"], "1"),
        (DAY_FIRST, ["01/02/2024", "1.2.24", "00:00 1-2-2024", "Feb 1, 2024"], FEBRUARY),
        (DAY_FIRST, ["2024-02-01", date(2024, 2, 1), pd.Timestamp("2024-02-01")], FEBRUARY),
    ],
)
def test_another_spelling_is_the_same_value(column, spellings, value):
    assert read_column(spellings, ColumnType.model_validate(column)) == (
        [value] * len(spellings),
        {},
    )


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        (KG, "154 lb", "'154 lb' has the unit lb, and the column is in kg"),
        ({"type": "number", "unit": "mW"}, "5 MW", "has the unit MW"),
        ({"type": "number", "unit": "%"}, 0.5, "lacks the column's unit %"),
        ("number", "5k", "has the unit k"),
        ("number", "1,234", "decimals or for thousands"),
        ("number", 10**400, "too large"),
        ("number", "x" * 999, "xx...' is not a number"),
        (COMMA, "12.5", "decimal mark ','"),
        ("boolean", "2", "neither true nor false"),
        (DAY_FIRST, "01/31/2024", "another order"),
        (DAY_FIRST, "30/02/2024", "not a date"),
        (DAY_FIRST, "today", "not a date"),
        ("date", "01/02/2024", "day or the month first"),
        ("date", "May", "not a date"),
    ],
)
def test_a_cell_that_does_not_fit_is_blank_and_named(column, cell, problem):
    values, problems = read_column([cell], ColumnType.model_validate(column))
    assert values == [None] and problem in problems[0]


@pytest.mark.parametrize(
    ("seen", "cell", "expected"),
    [
        ({"lowest": 0, "highest": 3000, "whole": True}, "1,846", 1846),
        ({"lowest": 0, "highest": 3000, "whole": True}, "1.846", 1846),
        ({"lowest": 0, "highest": 9, "whole": True}, "1.846", 1.846),
        ({"lowest": -3, "highest": 3}, "1,846", 1.846),
        ({"lowest": 0, "highest": 3000}, "1,846", None),
        ({"lowest": 0, "highest": 3000}, "$1.846", 1.846),
    ],
)
def test_what_training_saw_settles_a_mark_where_it_can(seen, cell, expected):
    table = Table("t.csv", ["x"], {0: [cell]}, [2])
    values, problems = read_feature(table, "x", ColumnType(type="number"), SeenValues(**seen))
    assert values == [expected] and bool(problems) == (expected is None)
