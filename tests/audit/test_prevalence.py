"""Scores are probabilities: simulations in which it is known which rows have the fault."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from trustfuse.audit.prevalence import LabelNoise, damage_log_odds, mismatch_log_odds

ROWS = 3000


def wrong_labels(rng, faulty, separation=3.0):
    """The probabilities are those of a calibrated model that has learnt from the wrong labels."""
    truth = rng.integers(0, 3, ROWS)
    probs = softmax(separation * (separation * np.eye(3)[truth] + rng.normal(size=(ROWS, 3))), 1)
    probs += faulty.mean() * ((1 - probs) / 2 - probs)
    labels = (truth + faulty * rng.integers(1, 3, ROWS)) % 3
    return LabelNoise(probs, labels).log_odds(probs, labels)


def mismatches(rng, faulty):
    return mismatch_log_odds(rng.normal(np.where(faulty, 4.5, -4.5), 3), np.ones(ROWS, bool))


def damage(rng, faulty):
    return damage_log_odds(
        np.where(faulty, rng.normal(7, 1, ROWS), rng.gumbel(0.7, 0.65, ROWS)), 0.05
    )


@pytest.mark.parametrize("fault", [wrong_labels, mismatches, damage])
@pytest.mark.parametrize("share", [0.02, 0.1])
def test_scores_above_one_half_are_right_about_as_often_as_they_say(fault, share):
    rng = np.random.default_rng(0)
    faulty = rng.random(ROWS) < share
    scores = expit(fault(rng, faulty))
    likely = scores > 0.5
    assert likely[faulty].mean() > 0.3
    assert -0.1 < faulty[likely].mean() - scores[likely].mean() < 0.25


@pytest.mark.parametrize("fault", [wrong_labels, mismatches, damage])
def test_clean_rows_have_next_to_no_findings(fault):
    assert (fault(np.random.default_rng(0), np.zeros(ROWS, bool)) > 0).sum() <= 6


@pytest.mark.parametrize("separation", [0.5, 1, 1.5, 2])
def test_the_errors_of_a_hard_task_are_not_wrong_labels(separation):
    assert (wrong_labels(np.random.default_rng(0), np.zeros(ROWS, bool), separation) > 0).sum() <= 6


def test_a_long_tail_of_clean_damage_scores_is_no_damage():
    scores = 2 * np.random.default_rng(0).pareto(2.5, ROWS)
    assert scores.max() > 20
    assert damage_log_odds(scores, expected_shape=1).max() < 0
