"""The check of a whole batch, and thresholds renewed on a sample, on trained heads."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import softmax

from support.synthetic import blobs, each_split, noisy, training_data, with_values, without
from trustfuse.core import predictions
from trustfuse.fuse.decisions.drift import Moments, sample_rows
from trustfuse.fuse.decisions.layer import Calibration, DecisionLayer
from trustfuse.fuse.decisions.recalibration import recalibrated
from trustfuse.fuse.decisions.shift import check_batch
from trustfuse.fuse.decisions.temperature import TemperatureScaling, class_shares
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method

TASK = {"widths": (24, 16), "noise": 2.8}


def train(data, **settings):
    settings = TrainSettings(seeds=(0,), trials=1, **settings)
    return train_method("concat", {"epochs": 8}, data, settings)[0]


@cache
def concat():
    return train(training_data(400, held_out=600, **TASK))


def checked(model, rows, *, groups=True):
    """The check, and which rows are accepted alone, accepted in the batch, and wrong."""
    decisions = model.decide(rows.latents, rows.slices)
    sample = rows.latents.take(sample_rows(len(rows)))
    known = rows.groups if groups else None
    check = check_batch(model.decisions, decisions, sample, known, rows.slices)
    wrong = predictions.wrong(decisions.prediction.probs, rows.targets)
    assert not (check.withheld & ~decisions.accepted).any()
    return check, decisions.accepted, decisions.accepted & ~check.withheld, wrong


def leaning(rows, by=0.7):
    """Every row looks more like class 0, and its label stays."""
    for name, values in rows.latents.values.items():
        towards = values[rows.targets == 0].mean(axis=0) - values[rows.targets != 0].mean(axis=0)
        rows = with_values(rows, name, values + by * towards)
    return rows


def in_groups(rows, size=20):
    """The rows of a group share an offset."""
    groups = rows.groups[0] + np.arange(len(rows)) // size
    offsets = np.random.default_rng(rows.groups[0]).normal(size=(len(rows), 16))
    moved = rows.latents.values["text"] + 2.5 * offsets[groups - groups[0]]
    return replace(with_values(rows, "text", moved), groups=groups)


def random_rows(count, draw, **task):
    rows = blobs(3 * count, draw=draw, **task)
    return rows.take(np.arange(count))


@pytest.mark.slow
def test_clean_batches_of_any_size_are_left_alone():
    sizes = [30, 100, 300] * 30 + [3000] * 3
    batches = (random_rows(size, 10 + n, **TASK) for n, size in enumerate(sizes))
    assert sum(checked(concat(), rows)[0].withheld.any() for rows in batches) <= 1


@pytest.mark.parametrize("groups", [True, False])
def test_a_few_new_groups_are_no_shift_even_if_they_are_not_named(groups):
    model = train(each_split(training_data(600, held_out=600, **TASK), in_groups))
    batches = [in_groups(random_rows(100, 10 + n, **TASK)) for n in range(25)]
    assert not any(checked(model, rows, groups=groups)[0].signs for rows in batches)
    as_if_independent = (replace(rows, groups=np.arange(100)) for rows in batches)
    assert any(checked(model, rows)[0].signs for rows in as_if_independent)


def test_repeating_rows_or_leaving_out_an_input_is_no_shift():
    rows = random_rows(40, 10, **TASK)
    repeated = replace(rows.take(np.arange(2000) % 40), groups=np.arange(2000))
    assert not checked(concat(), repeated)[0].signs
    assert not checked(concat(), without(blobs(900, **TASK), "text"))[0].withheld.any()


@pytest.mark.parametrize("only", [0, 1, 2])
def test_a_batch_of_one_class_keeps_its_right_rows_and_loses_its_wrong_ones(only):
    rows = blobs(1800, **TASK)
    check, alone, kept, wrong = checked(concat(), rows.take(np.flatnonzero(rows.targets == only)))
    assert len(check.signs) == 1 and f"the class class {only}" in check.signs[0]
    assert kept[alone & ~wrong].all() and kept[wrong].sum() < alone[wrong].sum() / 4
    assert check.error_before == pytest.approx(wrong[alone].mean(), abs=0.04)


def test_a_batch_of_only_doubtful_rows_is_tightened():
    rows = blobs(6000, **TASK)
    hard = rows.take(np.flatnonzero(concat().decide(rows.latents).confidence < 0.85))
    check, alone, kept, wrong = checked(concat(), hard)
    assert "the model is less confident than it was in training" in check.signs
    assert wrong[alone].mean() > 0.15 and wrong[kept].sum() <= 0.1 * kept.sum()


@pytest.mark.parametrize("multilabel", [False, True])
def test_inputs_that_have_moved_no_longer_break_the_limit(multilabel):
    task = {"widths": (24, 16), "noise": 1.5 if multilabel else 2.8, "multilabel": multilabel}
    model = train(training_data(400, held_out=600, **task)) if multilabel else concat()
    rows = blobs(1500, **task)
    assert not checked(model, rows)[0].signs
    offset = 0.5 * np.sign(rows.latents.values["image"][0])
    rows = with_values(rows, "image", rows.latents.values["image"] + offset)
    rows = rows if multilabel else leaning(rows)
    check, alone, kept, wrong = checked(model, rows)
    assert "image differs from what training saw" in check.signs
    assert check.error_before > 0.1 and kept.sum() < alone.sum()
    assert wrong[kept].sum() <= 0.1 * kept.sum()
    assert multilabel or wrong[alone].mean() > 0.13


def test_flagged_rows_do_not_cost_the_clean_ones_their_acceptance():
    rows = blobs(900, **TASK)
    values = rows.latents.values["image"].copy()
    values[:300] = noisy(rows, "image", 20).latents.values["image"][:300]
    check, alone, kept, _ = checked(concat(), with_values(rows, "image", values))
    assert "look damaged" in check.signs[0] and kept.sum() > 0.8 * alone.sum() > 200


def test_a_model_that_stores_only_plain_moments_is_still_checked():
    layer = concat().decisions
    stored, plain = layer.calibration.model_dump(mode="json"), {"count", "mean", "variance"}
    reference = layer.calibration.reference
    del stored["reference"]
    stored["inputs"] = {n: m.model_dump(include=plain) for n, m in reference.inputs.items()}
    stored["answers"] = reference.answers.model_dump(include=plain)
    old = DecisionLayer(layer.ood_scorer, Calibration.model_validate(stored))
    model, rows = replace(concat(), decisions=old), blobs(900, **TASK)
    assert not checked(model, rows)[0].signs
    _, alone, kept, wrong = checked(model, leaning(rows))
    assert wrong[alone].mean() > 0.12 and wrong[kept].sum() <= 0.1 * kept.sum()


def test_the_mean_of_a_class_with_one_row_is_not_stored():
    values = np.random.default_rng(0).normal(size=(41, 3))
    true = np.eye(3, dtype=bool)[np.r_[np.arange(40) % 2, 2]]
    effects = Moments.of(values, np.arange(41), true).class_effects
    assert np.any(effects[0]) and not np.any(effects[2])


def test_a_known_temperature_bias_and_class_mix_are_recovered():
    rng = np.random.default_rng(0)
    targets = rng.integers(3, size=6000)
    true_logits = 2 * (2 * np.eye(3)[targets] + rng.normal(size=(6000, 3)))
    probs = softmax(2 * (true_logits - [1, 0, 0]), axis=1)
    scaling = TemperatureScaling.fit(probs, targets)
    assert scaling.slope == pytest.approx(0.5, abs=0.05)
    assert scaling.bias[0] - scaling.bias[1] == pytest.approx(1, abs=0.25)
    skewed = (targets == 0) | (rng.random(6000) < 0.125)
    found = class_shares(scaling(probs[skewed]), np.full(3, 1 / 3), False)
    np.testing.assert_allclose(found, [0.8, 0.1, 0.1], atol=0.03)
    assert (scaling(probs).argmax(axis=1) != probs.argmax(axis=1)).any()
    assert (scaling.keeping_predictions(probs).argmax(axis=1) == probs.argmax(axis=1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("size", [170, 400])
def test_recalibrating_keeps_the_limit_on_shifted_rows_and_leaves_the_probabilities(size):
    rows, before = leaning(blobs(9000, **TASK)), concat()
    test, shares, errors = rows.take(np.arange(6000, 9000)), [], []
    for start in range(0, 6000, 400):
        sample = rows.take(np.arange(start, start + size))
        calibration = recalibrated(before.decisions, before.predict, sample)
        model = replace(before, decisions=DecisionLayer(before.decisions.ood_scorer, calibration))
        check, _, kept, wrong = checked(model, test)
        assert not check.signs
        shares.append(kept.mean())
        errors.append(wrong[kept].sum() / max(kept.sum(), 1))
    assert np.mean(shares) > 0.2 and np.sum(np.array(errors) > 0.1) <= 3
    found, expected = (each.decide(test.latents).prediction.probs for each in (model, before))
    np.testing.assert_array_equal(found, expected)


def test_a_precision_is_restored_when_its_class_becomes_rare():
    data = training_data(400, held_out=1500, **TASK)
    model = train(data, max_error=1, targets={"class 0": {"precision": 0.9}})
    rows = blobs(9000, **TASK)
    rows = rows.take(np.flatnonzero((rows.targets != 0) | (np.arange(9000) % 6 == 0)))
    _, alone, kept, wrong = checked(model, rows)
    given = model.predict(rows.latents).probs.argmax(axis=1) == 0
    assert wrong[alone & given].mean() > 0.3 and wrong[kept & given].mean() < 0.12
    assert kept[~given].sum() > 0.95 * alone[~given].sum()
