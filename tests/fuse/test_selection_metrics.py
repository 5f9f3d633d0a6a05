import numpy as np
import pytest
from sklearn import metrics as reference

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.metrics import METRICS, nll

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(1, 5, size=(200, 4))
TIED_PROBS = COUNTS / COUNTS.sum(axis=1, keepdims=True)


def scores(probs, targets):
    return {name: metric(probs, targets) for name, metric in (METRICS | {"nll": nll}).items()}


def test_single_label_scores_match_scikit_learn():
    targets = RNG.integers(4, size=200)
    chosen = TIED_PROBS.argmax(axis=1)
    assert scores(TIED_PROBS, targets) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(targets, chosen),
            "macro_f1": reference.f1_score(targets, chosen, average="macro"),
            "auroc": reference.roc_auc_score(targets, TIED_PROBS, multi_class="ovr"),
            "map": reference.average_precision_score(np.eye(4)[targets], TIED_PROBS),
            "nll": reference.log_loss(targets, TIED_PROBS),
        }
    )


def test_multilabel_scores_match_scikit_learn():
    probs, targets = COUNTS / 5, RNG.integers(2, size=(200, 4))
    assert scores(probs, targets) == pytest.approx(
        {
            "accuracy": 1 - reference.hamming_loss(targets, probs > 0.5),
            "macro_f1": reference.f1_score(targets, probs > 0.5, average="macro"),
            "auroc": reference.roc_auc_score(targets, probs),
            "map": reference.average_precision_score(targets, probs),
            "nll": reference.log_loss(targets.ravel(), probs.ravel()),
        }
    )


@pytest.mark.parametrize("shape", [(200,), (200, 4)])
def test_unknown_targets_are_left_out(shape):
    targets = RNG.integers(2, size=shape)
    targets[:50] = UNKNOWN
    assert scores(TIED_PROBS, targets) == pytest.approx(scores(TIED_PROBS[50:], targets[50:]))


def test_auroc_of_one_class_is_undefined():
    assert np.isnan(METRICS["auroc"](TIED_PROBS, np.zeros(200, int)))
