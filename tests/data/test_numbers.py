from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trustfuse.data.schema import ColumnType
from trustfuse.data.tables import columns
from trustfuse.data.tables.numbers import read_plain_numbers

PLAIN = st.from_regex(r"-?[0-9]{1,4}(\.[0-9]{1,4})?([eE]-?[0-9]{1,3})?", fullmatch=True)
ODD = st.sampled_from(["", "NA", "nan", " 1", "1,5", "1.234", "007", "5k", "inf", "\ud83d", None])
TYPED = st.floats() | st.integers(-(2**70), 2**70) | st.none() | st.booleans()
COLUMNS = st.one_of(
    st.lists(cells, max_size=5) for cells in (PLAIN, PLAIN | ODD, TYPED, TYPED | PLAIN)
)
TYPES = st.builds(
    lambda unit, decimal, named: ColumnType(type="number", unit=unit, decimal=decimal).with_decimal(
        decimal if named else None
    ),
    st.sampled_from(["", "kg", "%", None]),
    st.sampled_from(".,"),
    st.booleans(),
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(COLUMNS, TYPES)
@pytest.mark.slow
def test_a_column_read_at_once_equals_its_cells_read_one_by_one(cells, column):
    at_once = columns.read_column(cells, column)
    with patch.object(columns, "read_plain_numbers", lambda *_: None):
        alone = [columns.read_column([cell], column) for cell in cells]
    assert at_once.values == [read.values[0] for read in alone]
    assert at_once.problems == {
        n: read.problems[0] for n, read in enumerate(alone) if read.problems
    }


def test_a_programs_column_is_read_at_once():
    cells = ["-0.25", "NA", "3", "1e-3"]
    assert read_plain_numbers(cells, ColumnType(type="number")) == [-0.25, None, 3, 0.001]
    assert read_plain_numbers(["1.234"], ColumnType(type="number", decimal=",")) is None
