"""The decision layer on trained heads."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support import synthetic
from support.synthetic import blobs, each_split, noisy, training_data, with_values, without
from trustfuse.core import predictions
from trustfuse.core.errors import UserError
from trustfuse.fuse.decisions import wording
from trustfuse.fuse.decisions.patterns import patterns_to_calibrate
from trustfuse.fuse.saved import load_models, save_models
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method

TASK = {"widths": (24, 16), "noise": 2.8}
BOTH, TEXT_ALONE = (True, True), (False, True)


def train(data, head="concat", **settings):
    options = {"epochs": 8} if head == "concat" else {}
    settings = {"seeds": (0,), "trials": 1, "validation": "held-out", **settings}
    return train_method(head, options, data, TrainSettings(**settings))[0]


@cache
def concat():
    return train(training_data(400, held_out=600, **TASK))


def reasons(model, decisions, rows):
    return {"; ".join(wording.reasons(model.decisions, decisions, r)) for r in np.flatnonzero(rows)}


@pytest.mark.parametrize("absent", [None, "image", "text"])
def test_each_pattern_keeps_its_promises_on_new_rows(absent):
    test = blobs(3000, **TASK)
    test = without(test, absent) if absent else test
    decisions = concat().decide(test.latents)
    wrong = predictions.wrong(decisions.prediction.probs, test.targets)
    assert predictions.covered(decisions.label_sets, test.targets).mean() > 0.88
    assert decisions.label_sets.sum(axis=1).mean() < 2
    assert (
        decisions.accepted.mean() > 0.1 and wrong[decisions.accepted].mean() < 0.11 < wrong.mean()
    )
    assert 0.01 < decisions.flagged.mean() <= 0.05
    if absent:
        assert reasons(concat(), decisions, decisions.accepted) == {f"{absent} is missing"}


@pytest.mark.parametrize("damage", ["noise", "blank"])
def test_damaged_rows_go_to_review_and_their_sets_still_cover(damage):
    test = blobs(1000, **TASK)
    test = noisy(test, "image", 12) if damage == "noise" else test
    test = with_values(test, "image", np.zeros((1000, 24))) if damage == "blank" else test
    decisions = concat().decide(test.latents)
    assert not decisions.accepted.any()
    assert reasons(concat(), decisions, ~decisions.damaged[:, 1]) == {"image looks damaged"}
    assert predictions.covered(decisions.label_sets, test.targets).mean() > 0.88


def test_entropy_alone_never_calls_a_row_mismatched():
    decisions = concat().decide(synthetic.shuffled(blobs(500, **TASK), "text").latents)
    assert not decisions.mismatched.any()
    doubts = reasons(concat(), decisions, ~decisions.accepted & ~decisions.flagged)
    assert doubts and all(reason.startswith("between classes class") for reason in doubts)


def test_the_odd_one_of_three_is_named_and_neither_of_two():
    task = {"widths": (12, 12, 12), "noise": 0.5, "classes": 6}
    model = train(training_data(300, held_out=200, **task), "trust")
    test = synthetic.shuffled(blobs(200, **task), "text")
    decisions = model.decide(test.latents)
    assert (
        decisions.mismatched_inputs[:, 1].mean() > 0.6
        and decisions.mismatched_inputs[:, 0].mean() < 0.1
    )
    assert "text does not match the other inputs" in reasons(model, decisions, decisions.mismatched)
    pair = model.decide(without(test, "audio").latents)
    assert reasons(model, pair, pair.mismatched) == {
        "image and text do not match; audio is missing"
    }


def test_calibration_rows_change_only_the_label_sets_and_the_threshold():
    data = training_data(400, held_out=600, **TASK)
    flipped = replace(data.calibration, targets=(data.calibration.targets + 1) % 3)
    model, test = train(replace(data, calibration=flipped)), blobs(200, **TASK).latents
    np.testing.assert_array_equal(model.predict(test).probs, concat().predict(test).probs)
    assert model.decisions.rules[BOTH].limits == concat().decisions.rules[BOTH].limits
    decisions = model.decide(test)
    assert reasons(model, decisions, ~decisions.flagged) == {"cannot promise at most 10% error"}


def test_copies_of_a_few_rows_promise_nothing_and_say_how_many_groups_are_needed():
    data = training_data(200, noise=0.1)
    model = train(replace(data, calibration=data.calibration.take(np.arange(100) % 8)))
    decisions = model.decide(blobs(50, noise=0.1).latents)
    assert not decisions.accepted.any() and decisions.label_sets.all()
    assert "14 more calibration groups" in wording.promise(model.decisions, BOTH)
    assert train(data).decide(blobs(50, noise=0.1).latents).accepted.mean() > 0.8


def test_a_pattern_with_rows_of_its_own_is_not_calibrated_by_masking():
    data = each_split(training_data(600), lambda rows: without(rows, "image", rows.targets == 0))
    layer = train(each_split(data, synthetic.lazy)).decisions
    assert not layer.rules[TEXT_ALONE].masked and layer.rules[True, False].masked
    assert "at random" in wording.promise(layer, (True, False))
    assert "at random" not in wording.promise(layer, TEXT_ALONE)


def test_many_modalities_calibrate_few_patterns_and_those_that_occur():
    present = np.ones((5, 20), bool)
    present[0, :3] = False
    patterns = patterns_to_calibrate(present)
    assert len(patterns) == 1 + 20 + 20 + 1 and tuple(present[0]) in patterns


def test_a_row_with_no_input_goes_to_review_with_every_class():
    decisions = concat().decide(without(without(blobs(3, **TASK), "image"), "text").latents)
    assert decisions.label_sets.all() and not decisions.accepted.any()
    assert next(wording.reasons(concat().decisions, decisions, 0)) == "no usable input"


def test_the_decisions_survive_saving(tmp_path):
    save_models(tmp_path, [concat()], {})
    test = noisy(blobs(300, **TASK), "text", 2).latents
    before, after = concat().decide(test), load_models(tmp_path)[0].decide(test)
    assert before.flagged.any() and before.accepted.any()
    for field in ("accepted", "label_sets", "damaged"):
        np.testing.assert_array_equal(getattr(before, field), getattr(after, field))


@pytest.mark.parametrize("weights", ["balanced", {"class 2": 12}])
def test_class_weights_recall_a_rare_class(weights):
    def thinned(rows):
        return rows.take(np.flatnonzero((rows.targets != 2) | (np.arange(len(rows)) % 12 == 0)))

    task = {"noise": 3.0}
    data, test = each_split(training_data(900, **task), thinned), blobs(600, **task)

    def recall(model):
        return (model.predict(test.latents).probs.argmax(axis=1)[test.targets == 2] == 2).mean()

    weighted, plain = train(data, class_weights=weights), train(data)
    assert recall(weighted) > recall(plain) + 0.2
    assert weighted.decisions.rules[BOTH].rows <= len(data.calibration)


def test_a_weight_for_an_unknown_class_is_refused():
    with pytest.raises(UserError, match=r"no class 'clas 1'\. Did you mean 'class 1'"):
        train(training_data(), class_weights={"clas 1": 2})
