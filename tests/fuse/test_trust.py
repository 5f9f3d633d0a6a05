"""What `trust` promises beyond the contract of every head."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support.synthetic import blobs, examples, noisy, shuffled, training_data, with_values, without
from trustfuse.core.conditions import Condition
from trustfuse.core.errors import UserError
from trustfuse.core.latents import FeatureLayout, TrainingData
from trustfuse.core.rows import Task
from trustfuse.data.corruption import CORRUPTIONS
from trustfuse.evaluate.metrics import Outcomes, separation
from trustfuse.extract.encoders.numeric import NumericNetwork
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.heads.trust import head as trust_head
from trustfuse.fuse.heads.trust.damage import WhiteNoiseDetector
from trustfuse.fuse.heads.trust.kernel_ridge import (
    Kernel,
    KernelRidge,
    Points,
    lower_products,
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


def fourier_points(values, count):
    frequencies = torch.randn(values.shape[1], count, generator=torch.Generator().manual_seed(1))
    return Points(values, values @ frequencies, values.square().sum(1, keepdim=True), values[:, :0])


def fitted_ridge(points, targets, folds):
    ridge = KernelRidge()
    kernel = Kernel(gamma=0.5, ridge=0.3)
    return ridge, ridge.fit(points, lower_products(points.values), targets, folds, kernel)


def test_leaving_a_fold_out_equals_fitting_without_it():
    values, targets = torch.randn(2, 600, 3, generator=torch.Generator().manual_seed(0)) / 2
    points, folds = fourier_points(values, 300), torch.arange(600) % 5
    kept = folds != 2
    torch.testing.assert_close(
        fitted_ridge(points, targets, folds)[1][2](points),
        fitted_ridge(points.take(kept), targets[kept], folds[kept])[0](points),
        atol=1e-3,
        rtol=0,
    )


def test_random_features_give_the_answers_of_the_exact_kernel():
    rows, new = torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0)) / 1.5
    targets = (2 * rows[:, :1]).sin() * rows[:, 1:2] + (3 * rows[:, 2:]).sin()
    kernel = (-0.5 * squared_distances(torch.cat([rows, new]), rows)).exp()
    exact = kernel[200:] @ torch.linalg.solve(kernel[:200] + 0.3 * torch.eye(200), targets)
    ridge, _ = fitted_ridge(fourier_points(rows, 4096), targets, torch.arange(200) % 5)
    assert (ridge(fourier_points(new, 4096)) - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize(("width", "rows", "copies"), [(3, 180, 1), (400, 180, 1), (400, 40, 6)])
def test_no_saved_vector_is_closer_to_a_training_row_than_its_neighbour(
    tmp_path, width, rows, copies
):
    data = training_data(rows, held_out=6, widths=(width,), noise=2.0)
    model = train(replace(data, train=data.train.take(np.arange(rows).repeat(copies))))
    save_models(tmp_path, [model], {})
    batch = model.scaler.read(data.train.latents, np.arange(rows))
    stored = torch.as_tensor(data.train.latents.values["image"])
    points = model.head.kernel_experts.experts[0].feature_map(batch.joined, batch.present[:, 0])[0]
    saved = load_file(tmp_path / "weights.safetensors")
    # The frequencies are random numbers, and with three columns some lie near any point.
    tensors = [t.float() for name, t in saved.items() if t.ndim == 2 and "frequencies" not in name]
    vectors = torch.cat([v for t in tensors for v in (t, t.T) if v.shape[1] == width])
    for space in (stored, batch.joined, points):
        to_neighbour = torch.cdist(space, space).fill_diagonal_(torch.inf).amin(dim=1)
        to_saved = torch.cdist(space, vectors).amin(dim=1)
        # In many dimensions even the mean of all rows is 0.71 times as far as a neighbour.
        assert (to_saved / to_neighbour).quantile(0.5) > (0.7 if width > 3 else 1)
        assert to_saved.min() > 1e-3
    assert not len(model.head.kernel_experts.experts[0].support)


def test_the_words_of_a_sparse_row_cannot_be_grouped_from_a_saved_model(tmp_path):
    def draw(rng, count):
        words = np.zeros((count, 3000))
        words[np.arange(count)[:, None], rng.integers(3000, size=(count, 12))] = 1
        words[:, :150] = rng.random((count, 150)) < 0.2
        return {"text": words}, (words[:, :5].sum(axis=1) > 0).astype(int)

    save_models(tmp_path, [train(drawn(draw, rows=100)[0])], {})
    for name, tensor in load_file(tmp_path / "weights.safetensors").items():
        for columns in (tensor, tensor.T) if tensor.ndim == 2 else ():
            if len(columns) in (3000, 3001) and columns.shape[1] > 20:
                unit = torch.nn.functional.normalize(columns.float())
                assert ((unit @ unit.T).triu(1).abs() > 0.9999).sum() < 5, name


@pytest.mark.parametrize("method", ["trust", "boosting"])
def test_trees_with_next_to_no_rows_or_no_input_answer_with_the_prior(method):
    def draw(rng, count):
        values = rng.normal(size=(count, 3))
        return {"rare": values, "facts": values}, (values[:, 0] > -1).astype(int)

    data, rows = drawn(draw)
    kept = np.arange(400) < 3
    others = {split: without(vars(data)[split], "rare") for split in ("validation", "calibration")}
    data = replace(data, train=without(data.train, "rare", ~kept), **others)
    model = train_method(method, {}, data, TrainSettings(seeds=(0,)))[0]
    assert score(model, without(rows, "rare")) > 0.95
    nothing = model.predict(without(without(rows, "rare"), "facts").latents).probs
    np.testing.assert_allclose(nothing[:, 1], 0.84, atol=0.05)


def table(rng, count):
    """Features as the numeric encoder gives them. The class depends on a code and on a blank."""
    shop, blank = rng.integers(40, size=count), rng.random(count) < 0.3
    sizes = np.where(blank, None, rng.normal(size=count))
    cells = [(f"shop {s}", size, rng.normal()) for s, size in zip(shop, sizes, strict=True)]
    features = NumericNetwork(buckets=8, with_codes=True).encode(cells)
    return {"facts": features, "text": rng.normal(size=(count, 320))}, (shop % 2) * ~blank


@pytest.mark.parametrize("way", ["cross-validation", "held-out"])
def test_trees_read_real_categories_and_blanks_and_are_saved_as_text(tmp_path, way):
    data, rows = drawn(table, rows=1000)
    data = replace(data, layouts={"facts": FeatureLayout("numeric", extra=3)})
    model = train(data, way)
    assert score(model, rows) > 0.97 > 0.93 > score(train(data, way, trees=False), rows)
    save_models(tmp_path, [model], {})
    text = load_file(tmp_path / "weights.safetensors")["0.head.tree_experts.by_expert.0.text"]
    assert b"cat_threshold=" in zlib.decompressobj().decompress(text.numpy().tobytes())
    (loaded,) = load_models(tmp_path)
    assert (loaded.predict(rows.latents).probs == model.predict(rows.latents).probs).all()


def test_a_wide_series_is_no_embedding_and_boosting_refuses_embeddings():
    task, widths = BINARY, {"shake": 310, "photo": 192, "other": 310}
    shape = Shape.of(
        task, widths, {"shake": FeatureLayout("series"), "photo": FeatureLayout("image")}
    )
    assert [shape.is_embedding(m) for m in range(3)] == [False, True, True]
    with pytest.raises(UserError, match="every modality here is an embedding"):
        train_method("boosting", {}, training_data(30, widths=(300,)), TrainSettings())


def with_layers(rng, count):
    """Only the earlier layers tell the class, and they vary in few directions."""
    labels, axes = rng.integers(2, size=count), np.random.default_rng(1).normal(size=(4, 160))
    causes = rng.normal(size=(count, 4)) + 2 * labels[:, None]
    layers = causes @ axes + 0.1 * rng.normal(size=(count, 160))
    image = np.hstack([rng.normal(size=(count, 160)), layers])
    return {"image": image, "text": rng.normal(size=(count, 4)) + labels[:, None]}, labels


def test_trust_reads_the_extra_features_and_other_heads_do_not():
    data, rows = drawn(with_layers)
    data = replace(data, layouts={"image": FeatureLayout("image", extra=160)})
    model, values = train(data), rows.latents.values["image"].copy()
    assert score(model, rows) > 0.95
    values[:, 160:] += np.random.default_rng(0).normal(scale=0.3, size=(len(rows), 160))
    grainy = with_values(rows, "image", values).latents
    assert model.decide(grainy).damaged[:, 0].mean() > 0.95
    concat = train_method("concat", {}, data, TrainSettings(seeds=(0,), trials=1))[0]
    assert (concat.predict(grainy).probs == concat.predict(rows.latents).probs).all()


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
