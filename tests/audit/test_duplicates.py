"""Copies are found, and rows that are alike by chance are not."""

import numpy as np
import pandas as pd

from support.synthetic import blobs, tabular
from trustfuse.audit.duplicates import find_duplicates, has_placeholder
from trustfuse.audit.layout import Layout


def duplicates_in(frame):
    scores = find_duplicates(*tabular(np.arange(len(frame)) % 2, facts=frame)).scores
    return np.flatnonzero(scores > 0.5).tolist()


def test_near_copies_are_found_among_many_rows():
    rows = blobs(5000, widths=(40, 30))
    for values in rows.latents.values.values():
        values[:50] = values[50:100] + np.random.default_rng(0).normal(0, 0.05, values[:50].shape)
    nearest, _, scores = find_duplicates(rows, dict.fromkeys(rows.latents.values, Layout()))
    np.testing.assert_array_equal(nearest[:50], np.arange(50, 100))
    assert scores[:100].min() > 0.5 > scores[100:].max()


def test_an_input_that_unrelated_rows_share_is_set_aside_unless_most_rows_repeat_one():
    rows = blobs(100)
    rows.latents.values["image"][[3, 40, 77]] = 0
    rows.latents.values["text"][:] = rows.targets[:, None]
    assert np.flatnonzero(has_placeholder(rows)).tolist() == [3, 40, 77]


def test_rows_that_share_only_blanks_and_categories_are_not_duplicates():
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((500, 1)) < 0.3, np.nan, rng.normal(size=(500, 3)))
    frame = pd.DataFrame(numbers).assign(
        colour=rng.choice(list("rgb"), 500), town=rng.zipf(1.5, 500).astype(str)
    )
    frame.loc[0, [0, 1, 2]] = 0.1, 0.2, 0.3
    frame.loc[1] = frame.loc[0]
    assert duplicates_in(frame) == [0, 1]
    assert duplicates_in(frame[["colour", "town"]]) == []


def test_near_neighbours_in_a_few_columns_are_not_duplicates():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)))
    frame.loc[7] = frame.loc[900]
    assert duplicates_in(frame) == [7, 900]


def test_every_row_of_a_repeated_table_is_a_duplicate():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)).repeat(6, axis=0))
    assert len(duplicates_in(frame)) == 300
