"""A mistake in a column of numbers is found, and a long tail is left alone."""

import numpy as np
import pytest

from trustfuse.audit.outliers import mistake_odds

COLUMNS = {
    "age": lambda rng, n: rng.integers(0, 90, n),
    "height": lambda rng, n: rng.normal(170, 9, n),
    "income": lambda rng, n: rng.lognormal(10, 1, n),
    "visits": lambda rng, n: rng.poisson(0.5, n),
    "fee": lambda rng, n: (rng.random(n) < 0.07) * rng.lognormal(5, 1, n).round(),
    "claims": lambda rng, n: rng.pareto(1.2, n),
    "balance": lambda rng, n: rng.normal(8, 5, n).round(),
    "returns": lambda rng, n: rng.standard_t(3, n),
}


def likely(values, classes=None):
    classes = np.zeros(len(values), int) if classes is None else classes
    return np.flatnonzero(mistake_odds(values, classes, column_count=5) > 1).tolist()


@pytest.mark.parametrize("column", COLUMNS)
def test_a_clean_column_seldom_has_a_finding(column):
    rng = np.random.default_rng(0)
    assert sum(bool(likely(COLUMNS[column](rng, 500).astype(float))) for _ in range(100)) <= 5


@pytest.mark.parametrize("count", [1, 25])
@pytest.mark.parametrize(
    ("column", "mistake"),
    [
        ("age", -5),
        ("age", 999),
        ("visits", -1),
        ("visits", 99),
        ("height", 1.75),
        ("height", 67),
        ("income", 9e7),
    ],
)
def test_a_mistake_is_found_however_often_it_is_made(column, mistake, count):
    values = COLUMNS[column](np.random.default_rng(0), 500).astype(float)
    values[:count], values[-9:] = mistake, np.nan
    assert likely(values) == list(range(count))


def test_far_values_that_mark_a_class_are_no_mistakes():
    values, classes = np.random.default_rng(0).normal(size=500), np.arange(500) < 15
    values[classes] += 40
    assert likely(values) == list(range(15))
    assert likely(values, classes) == []


def test_distant_postcodes_are_no_mistakes_but_one_of_another_length_is():
    rng = np.random.default_rng(0)
    codes = np.r_[rng.choice(np.arange(92000, 96000, 200), 450), [85255] * 30, [60002] * 4, 36372]
    values, classes = np.r_[codes, 92000000].astype(float), rng.integers(3, size=len(codes) + 1)
    assert np.flatnonzero(mistake_odds(values, classes, 4) > 1).tolist() == [len(codes)]
