"""The promises, checked over many draws from populations whose true rates are known."""

import numpy as np
import pytest
from populations import POPULATIONS, WAYS, Population, simulate
from scipy.stats import binom

from trustfuse.core.rows import Task
from trustfuse.fuse.decisions import design_effect, flags, label_sets
from trustfuse.fuse.decisions.held_out import ScoredRows
from trustfuse.fuse.decisions.rules import RuleFitter
from trustfuse.fuse.decisions.settings import DecisionSettings

ASKED, TASK, BOTH = DecisionSettings(), Task(("no", "yes")), (True, True)
DRAWS, ROWS, POPULATION = 150, 200, 20_000
# A bound that fails exactly a tenth of the time exceeds this once in a thousand such tests.
MOST_FAILURES = binom.ppf(0.999, DRAWS, 0.1) / DRAWS


def binary(confidence, wrong, groups=None, **scores):
    probs, count = np.c_[confidence, 1 - confidence], len(wrong)
    groups = np.arange(count) if groups is None else groups
    return ScoredRows(probs, wrong.astype(int), groups, np.zeros(count, bool), scores)


def fit(rows, settings=ASKED, shuffled=None, **way):
    return RuleFitter(settings, TASK, **way).fit(BOTH, rows, rows, shuffled)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "way", "least_accepted"),
    [
        *(("150 rows", way, 0.4) for way in WAYS),
        ("600 rows, overconfident", "cross-validation", 0.65),
        ("150 rows, 10.5% error at every threshold", "cross-validation", 0.005),
        ("100 rows, 6 copies each", "cross-validation", 0.3),
        ("20 groups of 60", "held-out", 0.6),
        ("10 unequal groups", "cross-validation", 0.15),
        ("100 unequal groups, large ones harder", "cross-validation", 0.5),
        ("a class missing from a fold", "cross-validation", 0.65),
        ("multi-label", "held-out", 0.6),
        ("rare class, recall and precision", "cross-validation", 0.6),
        ("3 slices, one harder", "cross-validation", 0.45),
    ],
)
def test_the_promises_hold_and_rows_are_accepted(name, way, least_accepted):
    found = simulate(POPULATIONS[name], way, DRAWS)
    assert found.broken <= MOST_FAILURES and found.too_many_flags <= MOST_FAILURES
    assert found.coverage > 0.89 and found.accepted > least_accepted and found.flagged > 0.003


def test_counting_grouped_rows_as_independent_would_break_the_promise(monkeypatch):
    monkeypatch.setattr(design_effect, "design_effects", lambda sizes, *_: np.ones(len(sizes)))
    assert simulate(POPULATIONS["30 unequal groups"], WAYS[0], DRAWS).broken > MOST_FAILURES


def test_groups_are_worth_their_rows_if_unrelated_and_one_row_if_copies():
    rng, groups = np.random.default_rng(0), np.arange(3000) // 10
    scores = rng.random(3000)
    assert design_effect.worth(scores > 0.9, scores, groups, 0.1) > 2400
    assert design_effect.worth(scores[groups] > 0.9, scores[groups], groups, 0.1) == 300
    # With no event to measure by, the scores still show that the rows are copies.
    assert design_effect.worth(scores > 1, scores[groups], groups, 0.1) == 300


def test_twenty_two_flawless_rows_prove_the_default_limit_and_twenty_one_do_not():
    def flawless(count):
        return fit(binary(np.linspace(0.9, 1, count), np.zeros(count, bool)))

    assert flawless(22).threshold == 0 and flawless(22).exact
    assert flawless(21).threshold is None


def test_the_exact_bound_on_request_counts_each_group_once():
    rng = np.random.default_rng(0)
    rows = binary(rng.uniform(0.95, 1, 2000), rng.random(2000) < 0.02, np.arange(2000) % 20)
    assert fit(rows).threshold == 0 and not fit(rows).exact
    assert fit(rows, exact=True).threshold is None and fit(rows, exact=True).exact


def test_the_limit_and_the_rows_that_are_advised_do_suffice():
    rng = np.random.default_rng(1)

    def rows(count):
        return binary(rng.uniform(0.91, 0.95, count), np.arange(count) % 14 == 0)

    few = rows(70)
    advice = fit(few, cross_fitted=True).shortfalls["error"]
    assert 0.1 < advice.limit < 0.16 and 2 < advice.growth < 20
    looser = fit(few, DecisionSettings(max_error=advice.limit), cross_fitted=True)
    assert looser.accepted_share == pytest.approx(advice.share, abs=0.02)
    assert fit(rows(round(70 * advice.growth)), cross_fitted=True).accepted_share > 0.5


def test_no_number_of_rows_is_advised_where_the_best_rows_err_too_often():
    rng = np.random.default_rng(2)
    advice = fit(binary(rng.uniform(0.7, 0.8, 2000), rng.random(2000) < 0.25)).shortfalls["error"]
    assert advice.growth is None and 0.18 < advice.rate < advice.limit < 0.31


def test_nine_rows_set_a_floor_and_eight_cover_every_class():
    probs, zeros = np.linspace(0.2, 0.9, 9)[:, None] * [1, -1] + [0, 1], np.zeros(9, int)
    assert label_sets.rows_to_cover(0.9) == 9
    assert label_sets.floors(probs, zeros, np.arange(9), ASKED) == [0.2]
    assert label_sets.floors(probs[:8], zeros[:8], np.arange(8), ASKED) == [0]


def test_per_class_coverage_reaches_the_rare_class_that_overall_coverage_misses():
    rng, population = np.random.default_rng(2), Population(ROWS, prior=(2, 1.5, -0.5), sharpness=1)
    truth = population.truth(rng)
    rare = truth.probs[truth.targets == 2, 2]

    def coverage(settings):
        samples = (population.sample(rng) for _ in range(DRAWS))
        floors = (label_sets.floors(s.probs, s.targets, s.groups, settings) for s in samples)
        return np.mean([(rare >= floor[-1]).mean() for floor in floors])

    assert coverage(ASKED) < 0.8
    assert coverage(DecisionSettings(per_class_coverage=True)) >= 0.89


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
        limits = flags.limits(dict(enumerate(sample)), np.arange(ROWS), ASKED)
        rates.append((list(limits.values()) < scores.T).any(axis=1).mean())
    assert np.mean(np.array(rates) > 0.05) <= MOST_FAILURES
    assert np.mean(rates) > 0.02


def test_caution_keeps_shuffled_rows_out_only_where_they_would_break_the_limit():
    rng = np.random.default_rng(4)

    def rows(error, shift):
        suspect = rng.random(2000) < error
        return binary(np.full(2000, 0.9), suspect, mismatch=rng.normal(size=2000) + shift * suspect)

    harmful = rows(0.4, 2.2)
    careful = fit(rows(0.02, 0), DecisionSettings(caution=0.2), harmful)
    assert harmful.targets[harmful.within(careful.limits)].mean() > 0.15
    assert harmful.targets[harmful.within({"mismatch": careful.caution})].mean() <= 0.1
    assert fit(rows(0.02, 0), shuffled=rows(0.05, 2.2)).caution is None
