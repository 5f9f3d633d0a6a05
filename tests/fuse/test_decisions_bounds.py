"""The promises, checked over many draws from populations whose true rates are known."""

import numpy as np
import pytest
from scipy.stats import binom

from trustfuse.core import predictions
from trustfuse.fuse.decisions import flags, label_sets
from trustfuse.fuse.decisions.acceptance import (
    ConfidenceAndErrors,
    accept_threshold,
    rows_to_accept,
)
from trustfuse.fuse.decisions.rules import Rule, ScoredRows
from trustfuse.fuse.decisions.settings import DecisionSettings

ASKED = DecisionSettings()
DRAWS, ROWS, POPULATION = 300, 200, 20_000
# A bound that fails exactly a tenth of the time exceeds this once in a thousand such tests.
MOST_FAILURES = binom.ppf(0.999, DRAWS, 0.1)


def population(rng, classes=5, multilabel=False, sharpness=5.0, prior=0.0):
    """An overconfident head, with a damage score that is higher where it errs."""
    logits = sharpness * rng.normal(size=(POPULATION, classes)) + prior
    if multilabel:
        probs = 1 / (1 + np.exp(-2 * logits))
        targets = (logits + rng.logistic(size=logits.shape) > 0).astype(np.int8)
    else:
        probs = np.exp(2 * logits) / np.exp(2 * logits).sum(axis=1, keepdims=True)
        targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    damage = rng.normal(size=POPULATION) + predictions.wrong(probs, targets)
    return ScoredRows(probs, targets, {"damage:image": damage, "mismatch": rng.random(POPULATION)})


def drawn(rng, rows, count=ROWS):
    picked = rng.integers(len(rows.probs), size=count)
    scores = {name: score[picked] for name, score in rows.scores.items()}
    return ScoredRows(rows.probs[picked], rows.targets[picked], scores)


@pytest.mark.parametrize("task", [{"sharpness": 5.0}, {"multilabel": True, "sharpness": 16.0}])
def test_both_bounds_hold_over_resplits_and_most_rows_are_accepted(task):
    rng = np.random.default_rng(0)
    rows = population(rng, **task)
    confidence, wrong = rows.confidence_and_errors()
    of_truth = np.where(predictions.true_mask(rows.targets, 5), rows.probs, 1).min(axis=1)
    assert wrong.mean() > 0.12
    errors, shares, coverages = [], [], []
    for _ in range(DRAWS):
        rule = Rule.fit((True, True), False, drawn(rng, rows), drawn(rng, rows), ASKED)
        accepted = confidence >= (np.inf if rule.threshold is None else rule.threshold)
        for name, limit in rule.limits.items():
            accepted &= rows.scores[name] <= limit
        errors.append(wrong[accepted].mean() if accepted.any() else 0)
        shares.append(accepted.mean())
        coverages.append((of_truth >= rule.floors[0]).mean())
    running_error = wrong[np.argsort(-confidence)].cumsum() / np.arange(1, POPULATION + 1)
    hindsight = (np.flatnonzero(running_error <= 0.1).max() + 1) / POPULATION
    assert np.count_nonzero(np.array(errors) > 0.1) <= MOST_FAILURES
    assert np.mean(shares) > hindsight / 2
    assert 0.897 < np.mean(coverages) < 0.92


def test_the_bound_holds_where_every_threshold_is_just_too_loose():
    """The hardest case: whatever is accepted breaks the limit, so any acceptance is a failure."""
    rng = np.random.default_rng(1)

    def rows():
        return ConfidenceAndErrors(rng.random(ROWS), rng.random(ROWS) < 0.101)

    failures = sum(accept_threshold(rows(), rows(), ASKED) is not None for _ in range(DRAWS))
    assert 0 < failures <= MOST_FAILURES


def test_twenty_two_flawless_rows_prove_the_default_limit_and_twenty_one_do_not():
    def flawless(count):
        return ConfidenceAndErrors(np.linspace(0.5, 1, count), np.zeros(count, bool))

    assert rows_to_accept(ASKED) == 22
    assert accept_threshold(flawless(22), flawless(22), ASKED) == 0
    assert accept_threshold(flawless(21), flawless(21), ASKED) is None


def test_nine_rows_set_a_floor_and_eight_cover_every_class():
    probs = np.linspace(0.2, 0.9, 9)[:, None] * [1, -1] + [0, 1]
    assert label_sets.rows_to_cover(0.9) == 9
    assert label_sets.floors(probs, np.zeros(9, int), ASKED) == [0.2]
    assert label_sets.floors(probs[:8], np.zeros(8, int), ASKED) == [0]


def test_per_class_coverage_reaches_the_rare_class_that_overall_coverage_misses():
    rng = np.random.default_rng(2)
    rows = population(rng, classes=3, sharpness=1.0, prior=np.array([2.0, 1.5, -0.5]))
    rare = rows.probs[rows.targets == 2, 2]

    def coverage(settings):
        samples = (drawn(rng, rows) for _ in range(DRAWS))
        floors = (label_sets.floors(each.probs, each.targets, settings) for each in samples)
        return np.mean([(rare >= floor[-1]).mean() for floor in floors])

    assert coverage(ASKED) < 0.8
    assert coverage(DecisionSettings(per_class_coverage=True)) >= 0.895


@pytest.mark.parametrize("count", [1, 3, 7])
def test_scores_of_any_shape_together_flag_few_clean_rows(count):
    rng = np.random.default_rng(3)
    kinds = [
        rng.normal(size=POPULATION),
        1e-3 * rng.lognormal(0, 2, POPULATION),
        -100 * rng.random(POPULATION),
        rng.exponential(size=POPULATION) * (rng.random(POPULATION) < 0.1),
        *rng.gumbel(size=(2, POPULATION)),
        np.zeros(POPULATION),
    ]
    scores = np.array(kinds[:count])
    rates = []
    for _ in range(DRAWS):
        sample = scores[:, rng.integers(POPULATION, size=ROWS)]
        limits = flags.limits({str(n): score for n, score in enumerate(sample)}, ASKED)
        rates.append((list(limits.values()) < scores.T).any(axis=1).mean())
    assert np.count_nonzero(np.array(rates) > 0.05) <= MOST_FAILURES
    assert np.mean(rates) > 0.02


def test_caution_keeps_shuffled_rows_out_only_where_they_would_break_the_limit():
    rng = np.random.default_rng(4)

    def rows(error, shift):
        probs = np.tile([0.9, 0.1], (2000, 1))
        suspect = rng.random(2000) < error
        scores = {"mismatch": rng.normal(size=2000) + shift * suspect}
        return ScoredRows(probs, suspect.astype(int), scores)

    def rule(shuffled):
        return Rule.fit((True, True), False, rows(0.02, 0), rows(0.02, 0), ASKED, shuffled)

    harmful = rows(0.4, 2.2)
    careful = rule(harmful)
    assert harmful.passing(careful.limits).targets.mean() > 0.15
    assert harmful.passing({"mismatch": careful.caution}).targets.mean() <= 0.1
    assert rule(rows(0.05, 2.2)).caution is None
