import numpy as np

from trustfuse.fuse.held_out import HeldOutScores
from trustfuse.fuse.model_selection import choose_model

ROWS = 400


def scores_of(right, groups=None):
    zeros = np.zeros(len(right))
    groups = np.arange(len(right)) if groups is None else groups
    probs, ones = np.eye(2)[1 - right.astype(int)], np.ones(len(right), int)
    return HeldOutScores(probs, zeros, zeros, zeros.astype(int), groups, ones, ones[:, None] > 0)


def chosen(groups=None, **right):
    held_out = {name: scores_of(rows, groups) for name, rows in right.items()}
    return choose_model({name: rows.mean() for name, rows in right.items()}, held_out, "accuracy")


def test_a_lucky_lead_among_equal_heads_rarely_displaces_trust():
    rng, names = np.random.default_rng(0), ("trust", "a", "b", "c", "d")
    winners = [chosen(**{n: rng.random(ROWS) < 0.8 for n in names}).method for _ in range(40)]
    assert winners.count("trust") >= 38


def test_a_clear_lead_ships_and_is_stated():
    rows = np.arange(ROWS)
    found = chosen(trust=rows >= 80, close=rows >= 78, best=rows >= 40)
    assert found.method == "best" and "10.0 points above that of trust" in found.reason


def test_a_lead_within_one_group_is_not_clear():
    rows = np.arange(ROWS)
    assert chosen(rows // 40, trust=rows >= 80, other=rows >= 40).method == "trust"


def test_heads_that_were_trained_on_other_rows_are_not_compared():
    found = chosen(trust=np.arange(ROWS) >= 80, other=np.ones(ROWS + 1, bool))
    assert found.method == "trust" and "dvc repro" in found.reason
