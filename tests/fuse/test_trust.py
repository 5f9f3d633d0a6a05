"""What `trust` promises beyond the contract of every head."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from support.synthetic import blobs, examples, noisy, shuffled, training_data, with_values, without
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import TrainingData
from trustfuse.core.rows import Task
from trustfuse.data.corruption import CORRUPTIONS
from trustfuse.evaluate.metrics import Outcomes, separation
from trustfuse.fuse.heads.trust import head as trust_head
from trustfuse.fuse.heads.trust.damage import WhiteNoiseDetector
from trustfuse.fuse.heads.trust.kernel_ridge import (
    Kernel,
    KernelRidge,
    PredictiveVariance,
    squared_distances,
)
from trustfuse.fuse.metrics import accuracy
from trustfuse.fuse.saved import load_models, save_models
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.pipeline.scaffold import default_damage

HARD = {"classes": 5, "widths": (24, 16), "noise": 2.0}
BINARY = Task(("no", "yes"))


def train(data, validation="auto", **options):
    return train_method("trust", options, data, TrainSettings(seeds=(0,), validation=validation))[0]


def drawn(draw, rows=400):
    """A model, and new rows, from a function of a generator and a count."""
    rng = np.random.default_rng(0)
    *splits, new = (
        examples(BINARY, *draw(rng, count), first_id=10**6 * n)
        for n, count in enumerate((rows, 100, 100, 1000))
    )
    return TrainingData(*splits), new


@cache
def hard():
    return train(training_data(400, **HARD)), blobs(1000, **HARD)


def score(model, rows):
    return accuracy(model.predict(rows.latents).probs, rows.targets)


def xor(rng, count):
    bits = rng.integers(2, size=(2, count))
    first, second = (rng.normal(size=(count, 10)) + 2 * (bit[:, None] - 0.5) for bit in bits)
    return {"image": first, "text": second}, bits[0] ^ bits[1]


def test_leaving_a_fold_out_equals_fitting_without_it():
    generator = torch.Generator().manual_seed(0)
    points, targets = torch.randn(2, 40, 3, generator=generator, dtype=torch.float64)
    distances, folds = squared_distances(points, points), torch.arange(40) % 4
    kept, kernel = folds != 2, Kernel(gamma=0.5, ridge=0.3)
    less = distances[kept][:, kept]
    torch.testing.assert_close(
        KernelRidge().fit(distances, targets, folds, kernel)(distances, without=2),
        KernelRidge().fit(less, targets[kept], folds[kept], kernel)(distances[:, kept]),
    )
    whole, part = PredictiveVariance(), PredictiveVariance()
    whole.fit_rows(distances, folds)
    part.fit_rows(less, folds[kept])
    torch.testing.assert_close(whole.log_odds(distances, 2), part.log_odds(distances[:, kept]))


def test_the_joint_expert_solves_a_task_that_needs_both_modalities():
    data, rows = drawn(xor)
    assert score(train(data), rows) > 0.95
    assert score(train(data, joint=False), rows) < 0.6


@pytest.mark.parametrize(
    "spoil",
    [lambda v: v + 30, lambda v: v * 20, lambda v: v * 0, lambda v: np.tile(4 * v[0], (len(v), 1))],
    ids=["offset", "gain", "zeros", "stuck"],
)
def test_unseen_damage_costs_no_more_than_unplugging_and_is_reported(spoil):
    model, rows = hard()
    spoilt = with_values(rows, "image", spoil(rows.latents.values["image"]))
    assert score(model, spoilt) > score(model, without(rows, "image")) - 0.015
    before, after = model.predict(rows.latents), model.predict(spoilt.latents)
    assert separation(before.details["damage:image"], after.details["damage:image"]) > 0.99
    assert after.trust["image"].mean() < 0.15 < 0.4 < before.trust["image"].mean()


def test_confidence_comes_true_with_damage_and_absence():
    model, rows = hard()
    for shown in (rows, noisy(rows, "image", 6), without(rows, "text")):
        assert Outcomes(model.predict(shown.latents).probs, shown.targets).reliability.ece < 0.08


def test_near_copies_within_a_group_do_not_make_it_overconfident():
    data = training_data(100, held_out=20, **HARD)
    model = train(replace(data, train=data.train.take(np.arange(100).repeat(4))))
    rows = blobs(1000, **HARD)
    assert Outcomes(model.predict(rows.latents).probs, rows.targets).reliability.ece < 0.1


def test_a_mismatched_input_among_four_modalities_is_named_and_outvoted():
    task = {"classes": 6, "widths": (12, 10, 8, 10), "noise": 0.5}
    model, rows = train(training_data(300, **task)), blobs(300, **task)
    mixed = shuffled(rows, "audio")
    prediction = model.predict(mixed.latents)
    odd = np.stack([prediction.details[f"odd:{name}"] for name in rows.latents.values])
    assert (odd.argmax(axis=0) == 2).mean() > 0.85
    assert separation(model.predict(rows.latents).mismatch, prediction.mismatch) > 0.93
    assert score(model, mixed) > 0.97


def test_a_shared_space_reveals_mismatches_that_few_rows_could_not_teach():
    def draw(rng, count):
        topic = rng.normal(size=(count, 320))
        views = topic + 1.5 * rng.normal(size=(2, count, 320))
        views /= np.linalg.norm(views, axis=-1, keepdims=True)
        return {"image": views[0], "text": views[1]}, rng.integers(2, size=count)

    data, rows = drawn(draw, rows=60)
    model = train(data)
    true, mixed = (model.predict(r.latents).mismatch for r in (rows, shuffled(rows, "text")))
    assert separation(true, mixed) > 0.99


def test_outliers_that_carry_the_label_are_not_gated_away():
    def draw(rng, count):
        rare = rng.random(count) < 0.05
        amounts = rng.normal(size=(count, 4)) + 12 * rare[:, None]
        return {"sensor": amounts, "text": rng.normal(size=(count, 6))}, rare.astype(int)

    data, rows = drawn(draw)
    assert score(train(data), rows.take(np.flatnonzero(rows.targets))) > 0.9


@pytest.mark.parametrize("way", ["cross-validation", "held-out"])
def test_rows_beyond_the_kernels_still_teach_and_the_model_reloads(monkeypatch, tmp_path, way):
    monkeypatch.setattr(trust_head, "SUPPORT_ROWS", 20)
    monkeypatch.setattr(trust_head, "SUPPORT_ROWS_WITHOUT_MLP", 20)
    data, rows = training_data(400, **HARD), hard()[1]
    model = train(data, way)
    assert score(model, rows) > score(hard()[0], rows) - 0.03
    save_models(tmp_path, [model], {})
    assert score(load_models(tmp_path)[0], rows) == score(model, rows)


def test_a_modality_that_no_training_row_has_is_ignored():
    data = training_data(90)
    model = train(replace(data, train=without(data.train, "text")))
    assert score(model, blobs()) > 0.9


def test_default_damage_suits_each_kind_of_modality():
    kinds = {f"a:{kind}": kind for kind in ("image", "video", "text", "audio", "series", "numeric")}
    conditions = list(map(Condition.parse, default_damage(kinds)))
    assert {condition.modality for condition in conditions} == set(kinds) - {"a:numeric"}
    for condition in conditions:
        corruption = CORRUPTIONS.load(condition.corruption)
        assert kinds[condition.modality] in corruption.kinds
        assert condition.severity <= corruption.max_severity


def test_white_noise_on_an_embedding_is_told_from_blank_and_scrambled_rows():
    torch.manual_seed(0)
    rows = torch.randn(900, 400) * torch.logspace(0, -2, 400)
    rows *= 8 / rows.norm(dim=1).mean()
    detector, zero, new = WhiteNoiseDetector(400), torch.randn(400), rows[800:]
    detector.fit(rows[:800])
    assert detector(new + 0.8 * torch.randn_like(new), zero).mean() > 0.9
    for other in (new, zero.expand_as(new), 2 * zero - new, (new - zero).flip(1) + zero):
        assert detector(other, zero).mean() < 0.05
