from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from trustfuse.core.errors import UserError
from trustfuse.data.tables import numbers
from trustfuse.data.tables.table import Table

PLAIN = st.from_regex(r"-?[0-9]{1,4}(\.[0-9]{1,4})?([eE]-?[0-9]{1,3})?", fullmatch=True)
ODD = st.sampled_from(["", "NA", "nan", " 1", "1,5", "1.234", "007", "5k", "inf", "\ud83d", None])
TYPED = st.floats() | st.integers(-(2**70), 2**70) | st.none() | st.booleans()
COLUMNS = st.one_of(
    st.lists(cells, max_size=5) for cells in (PLAIN, PLAIN | ODD, TYPED, TYPED | PLAIN)
)


def reading(cells, semicolons, usual):
    table = Table("t.csv", ["x"], {0: cells}, range(len(cells)), has_semicolons=semicolons)
    try:
        found = repr(numbers.numbers_in(table, "x", lambda: usual))
    except UserError as error:
        found = str(error)
    return found, numbers.holds_categories(cells)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(COLUMNS, st.booleans(), st.sampled_from([None, ".", ","]))
def test_a_column_read_at_once_equals_its_cells_read_one_by_one(cells, semicolons, usual):
    at_once = reading(cells, semicolons, usual)
    with patch.object(numbers, "_as_programs_write", lambda _: None):
        assert at_once == reading(cells, semicolons, usual)


def test_a_programs_column_is_read_at_once():
    assert numbers._as_programs_write(["-0.25", "NA", "3", "1e-3"]) == [-0.25, None, 3, 0.001]
    assert numbers._as_programs_write(["1.234", "5"]) is None
