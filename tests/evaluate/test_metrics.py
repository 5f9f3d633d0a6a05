from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from trustfuse.core.bootstrap import Bootstrap, ConfidenceInterval
from trustfuse.core.rows import UNKNOWN
from trustfuse.evaluate.metrics import (
    ALL_METRICS,
    Outcomes,
    Reliability,
    entropy,
    kendall,
    mutual_information,
    pearson,
    separation,
    spearman,
    symmetric_kl,
)
from trustfuse.evaluate.report.comparison import holm


def calibrated(rows=500, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.full(classes, 0.6), rows)
    return Outcomes(probs, (rng.random((rows, 1)) > probs.cumsum(axis=1)).sum(axis=1))


def test_single_label_metrics_agree_with_scikit_learn():
    outcomes = calibrated()
    probs, truth, said = outcomes.probs, outcomes.targets, outcomes.probs.argmax(axis=1)
    expected = {
        "accuracy": reference.accuracy_score(truth, said),
        "macro_f1": reference.f1_score(truth, said, average="macro"),
        "auroc": reference.roc_auc_score(truth, probs, multi_class="ovr"),
        "map": reference.average_precision_score(np.eye(4)[truth], probs),
        "nll": reference.log_loss(truth, probs),
        "brier": reference.mean_squared_error(np.eye(4)[truth], probs) * 4,
    }
    assert outcomes.measure_all(expected) == pytest.approx(expected)
    by_class = reference.precision_recall_fscore_support(truth, said)
    for name, values in zip(("precision", "recall", "f1", "rows"), by_class, strict=True):
        assert outcomes.by_class()[name] == pytest.approx(values)


def test_multilabel_metrics_agree_with_scikit_learn_on_the_known_entries():
    rng = np.random.default_rng(0)
    probs = rng.random((300, 3))
    targets = (rng.random(probs.shape) < probs).astype(np.int8)
    targets[rng.random(probs.shape) < 0.3] = UNKNOWN
    outcomes, known = Outcomes(probs, targets), targets != UNKNOWN
    assert outcomes.measure("brier") == pytest.approx(
        reference.brier_score_loss(targets[known], probs[known])
    )
    f1 = [
        reference.f1_score(targets[known[:, k], k], probs[known[:, k], k] > 0.5) for k in range(3)
    ]
    assert outcomes.by_class()["f1"] == pytest.approx(f1)
    assert outcomes.reliability.count.sum() == known.sum()


def test_ece_uses_the_equal_mass_bins_of_scikit_learn():
    outcomes = calibrated()
    right, stated = calibration_curve(
        outcomes.errors == 0, outcomes.confidence, n_bins=10, strategy="quantile"
    )
    assert outcomes.reliability.count.tolist() == [50] * 10
    assert outcomes.measure("ece") == pytest.approx(np.abs(right - stated).mean())


@pytest.mark.parametrize("rows", [50, 500])
def test_the_ideal_ece_is_what_calibrated_models_get_on_average(rows):
    draws = [calibrated(rows, seed=seed).reliability for seed in range(300)]
    assert np.mean([d.ideal_ece for d in draws]) == pytest.approx(
        np.mean([d.ece for d in draws]), rel=0.05
    )


def test_tied_confidences_share_a_bin_so_row_order_changes_nothing():
    bins = Reliability.of(np.full(100, 0.5), np.arange(100) < 50)
    assert (bins.count.tolist(), bins.ece) == ([100], 0)


def test_aurc_is_the_mean_error_among_the_most_confident_rows():
    def aurc(confidences, targets):
        probs = np.column_stack([confidences, 1 - np.array(confidences)])
        return Outcomes(probs, np.array(targets)).measure("aurc")

    assert aurc([0.7, 0.9, 0.8, 0.6], [0, 0, 1, 1]) == pytest.approx(
        (0 + 1 / 2 + 1 / 3 + 2 / 4) / 4
    )
    assert aurc([0.9, 0.9], [0, 1]) == aurc([0.9, 0.9], [1, 0]) == 0.5


def test_without_a_label_every_metric_is_undefined():
    scores = Outcomes(np.full((3, 2), 0.5), np.full(3, UNKNOWN)).measure_all(ALL_METRICS)
    assert np.isnan(list(scores.values())).all()


def test_separation_entropy_and_divergence_agree_with_the_libraries():
    p, q = calibrated(50).probs, calibrated(50, seed=1).probs
    low, high = p[:, 0].round(1), q[:, 0].round(1) + 0.1
    auroc = reference.roc_auc_score([0] * 50 + [1] * 50, np.r_[low, high])
    assert separation(low, high) == pytest.approx(auroc)
    assert entropy(p, multilabel=False) == pytest.approx(stats.entropy(p, axis=1))
    assert entropy(p, multilabel=True) == pytest.approx(stats.bernoulli(p).entropy().mean(axis=1))
    both_ways = stats.entropy(p, q, axis=1) + stats.entropy(q, p, axis=1)
    assert symmetric_kl(p, q, multilabel=False) == pytest.approx(both_ways)


def test_mutual_information_recovers_the_closed_form_whatever_the_scale():
    a, noise = np.random.default_rng(0).normal(size=(2, 3000))
    b = 0.8 * a + 0.6 * noise
    assert mutual_information(np.exp(4 * a), b) == pytest.approx(-np.log(0.6), abs=0.05)
    assert mutual_information(a, noise) < 0.03


@pytest.mark.parametrize("measure", [pearson, spearman, kendall, mutual_information])
def test_dependence_on_a_constant_is_undefined(measure):
    assert np.isnan(measure(np.ones(20), np.arange(20.0)))


@pytest.mark.parametrize(("groups", "copies"), [(400, 1), (100, 8), (40_000, 1)])
def test_the_bootstrap_error_is_the_binomial_one_for_the_number_of_groups(groups, copies):
    distinct = calibrated(groups)
    group_of = np.repeat(np.arange(groups), copies)
    outcomes = Outcomes(distinct.probs[group_of], distinct.targets[group_of])
    deviations = Bootstrap(np.arange(len(group_of)), group_of).deviations(
        partial(outcomes.measure_rows, "accuracy")
    )
    right = outcomes.measure("accuracy")
    assert deviations.std() == pytest.approx(np.sqrt(right * (1 - right) / groups), rel=0.15)


def test_holm_matches_a_case_worked_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_a_difference_that_no_resample_changes_is_clear_only_over_enough_groups():
    assert ConfidenceInterval(value=0, error=0, groups=100).p == 1
    assert ConfidenceInterval(value=1, error=0, groups=3).p == stats.binomtest(3, 3).pvalue
    assert ConfidenceInterval(value=1, error=0, groups=100).p < 0.05
