import math
from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from support.synthetic import blobs, noisy, shuffled, training_data, with_values
from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.heads.gmf.fields import Fields, draw_prior, integrate, matching_errors
from trustfuse.fuse.heads.gmf.gates import consistency, fusion_weights
from trustfuse.fuse.heads.gmf.literal import GmfLiteral, LiteralOptions
from trustfuse.fuse.heads.gmf.options import GmfOptions
from trustfuse.fuse.metrics import accuracy, auroc
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.fuse.training.trainer import Adam

WIDTHS = (24, 20)
BOTH = torch.tensor([[True, True]])


@cache
def trained(widths=WIDTHS, **options):
    settings, data = TrainSettings(seeds=(0,), trials=1), training_data(widths=widths)
    quick = {"width": 8, "epochs": 3, "batch_size": 60, "learning_rate": 0.03}
    return train_method("gmf", quick | options, data, settings)[0]


def detection(usual, unusual):
    flags = np.repeat([0, 1], [len(usual), len(unusual)])
    return auroc(np.concatenate([usual, unusual])[:, None], flags[:, None])


def test_a_constant_field_gives_a_straight_path_and_no_matching_error():
    start, move = torch.zeros(1, 1, 2), torch.tensor([[[3.0, 4.0]]])
    for steps in (1, 16):
        path = integrate(lambda z, t: move, start, steps)
        assert_close(tuple(path), (move, torch.tensor([[25.0]]), torch.ones(1, 1)))
    assert matching_errors(lambda z, t: move, start, move, torch.rand(1, 1, 1)).item() == 0


def test_half_a_circle_has_the_straightness_of_its_chord():
    def turn(z, t):
        return math.pi * torch.stack([-z[..., 1], z[..., 0]], dim=-1)

    path = integrate(turn, torch.tensor([[[1.0, 0.0]]]), steps=1000)
    assert path.arrival.flatten().tolist() == pytest.approx([-1, 0], abs=0.01)
    assert path.straightness.item() == pytest.approx(4 / math.pi**2, abs=0.005)


def test_flow_matching_to_an_independent_prior_learns_minus_z_at_the_start():
    torch.manual_seed(0)
    fields = Fields(1, 8, white=True)
    torch.nn.init.zeros_(fields.gain)
    optimizer = Adam([fields.gain], 0.03)
    for _ in range(100):
        z, prior = torch.randn(2, 1, 512, 8)
        optimizer.minimize(matching_errors(fields, z, prior, torch.rand(1, 512, 1)).mean())
    assert_close(fields(z, torch.zeros(1, 512, 1)), -z, rtol=0.1, atol=0)


def test_fields_in_one_product_do_not_see_each_other():
    fields, z = Fields(3, 4, white=False), torch.randn(3, 5, 4, requires_grad=True)
    fields(z, torch.rand(3, 5, 1))[1].sum().backward()
    for gradient in (z.grad, fields.hidden.weight.grad, fields.out.weight.grad):
        assert gradient.flatten(1).any(dim=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("prior", "deviations", "kurtosis"),
    [("isotropic", (1, 1), 3), ("laplace", (1, 1), 6), ("covariance", (3, 0.5), 3)],
)
def test_each_prior_has_its_spread_and_tails(prior, deviations, kurtosis):
    torch.manual_seed(0)
    points = torch.randn(1, 20_000, 2) * torch.tensor([3, 0.5]) + 7
    draws = draw_prior(prior, points, torch.ones(1, 20_000, dtype=torch.bool))[0]
    assert draws.mean().item() == pytest.approx(0, abs=0.05)
    assert draws.std(dim=0).tolist() == pytest.approx(deviations, rel=0.12)
    assert (draws / draws.std(dim=0)).pow(4).mean().item() == pytest.approx(kurtosis, rel=0.1)


def test_literal_gates_follow_the_printed_equations():
    intra, inter = [0.2, 1.5, 0.7], [[9, 1.0, 0.3], [2.0, 9, 0.6], [0.1, 4.0, 9]]
    pairs = [(k, m) for k in range(3) for m in range(3) if k != m]
    gamma = [0.0] * 3
    for k, m in pairs:
        gamma[m] += 0.1 * math.exp(-inter[k][m]) / (1 + math.exp(intra[k] - 0.5))
    scores = np.exp(-np.array(intra)) * (np.array(gamma) + 1e-8)
    given = torch.tensor([inter]), torch.ones(1, 3, dtype=torch.bool), LiteralOptions()
    weights = fusion_weights(torch.tensor([intra]), *given)
    assert weights[0].tolist() == pytest.approx(scores / scores.sum(), rel=1e-5)
    rho = np.mean([math.exp(-inter[k][m]) for k, m in pairs])
    assert consistency(*given).item() == pytest.approx(rho)


def test_costs_far_past_underflow_still_rank_the_modalities():
    intra, inter = torch.tensor([[5000.0, 5001.0]]), torch.full((1, 2, 2), 1e4)
    weights = fusion_weights(intra, inter, BOTH, LiteralOptions())
    assert weights[0, 0].item() == pytest.approx(1 / (1 + math.exp(-1)), abs=1e-3)


def test_summed_support_cancels_the_cost_of_a_damaged_modality_and_mean_support_does_not():
    costs = torch.tensor([[8.0, 0.0]]), torch.zeros(1, 2, 2), BOTH
    assert fusion_weights(*costs, LiteralOptions())[0, 0] > 0.25
    assert fusion_weights(*costs, LiteralOptions(mean_support=True))[0, 0] < 0.001


@pytest.mark.parametrize("options", [LiteralOptions(width=4), GmfOptions(width=4)])
def test_the_two_gradient_paths_are_separate(options):
    torch.manual_seed(0)
    head = GmfLiteral(Shape(blobs().task, ("a", "b"), (6, 5)), options)
    features, rows = (torch.randn(40, 6), torch.randn(40, 5)), torch.arange(40)
    batch = Batch(features, BOTH.expand(40, 2), rows[:, None] % 3, rows, rows)
    views, inputs = head.encode(batch)

    def reached(loss):
        head.zero_grad()
        loss.backward()
        return {name for name, p in head.named_parameters() if p.grad is not None}

    everything = {name for name, _ in head.named_parameters()}
    fields = {name for name in everything if name.startswith("geometry.fields.")}
    assert set() < fields < everything
    assert reached(head.geometry.loss(inputs.starts, batch.present)) == fields
    assert reached(head.task_loss(views, head.geometry(inputs), batch)) == everything - fields


@pytest.mark.parametrize("damage", ["noise", "collapse"])
def test_a_damaged_modality_loses_its_weight_whether_it_grows_or_shrinks(damage):
    rows = blobs(widths=WIDTHS)
    image = rows.latents.values["image"]
    shrunk = with_values(rows, "image", 0.95 * image.mean(axis=0) + 0.05 * image)
    clean = trained().predict(rows.latents)
    damaged = trained().predict((noisy(rows, "image") if damage == "noise" else shrunk).latents)
    assert clean.trust["image"].mean() == pytest.approx(0.5, abs=0.1)
    assert damaged.trust["image"].mean() < 0.3
    assert accuracy(damaged.probs, rows.targets) > 0.95
    assert np.median(damaged.risk) > np.median(clean.risk)


def test_shuffled_pairs_are_found_and_their_evidence_is_discounted():
    rows = blobs(widths=WIDTHS)
    true, false = (trained().predict(r.latents) for r in (rows, shuffled(rows, "text")))
    assert detection(true.mismatch, false.mismatch) > 0.8
    undiscounted = trained(discount=False).predict(shuffled(rows, "text").latents)
    assert false.details["uncertainty"].mean() > 1.2 * undiscounted.details["uncertainty"].mean()


def test_among_four_modalities_the_odd_one_out_gets_least_weight():
    widths = (20, 20, 20, 20)
    trust = trained(widths).predict(shuffled(blobs(widths=widths), "audio").latents).trust
    shares = {name: weights.mean() for name, weights in trust.items()}
    assert shares.pop("audio") < 0.8 * min(shares.values())


DEPARTURES = [name for name, value in LiteralOptions() if value is False]
VARIANTS = [(name, False) for name in DEPARTURES] + [
    ("prior", "laplace"),
    ("prior", "covariance"),
    ("steps", 16),
    ("reliability", "entropy"),
    ("agreement", "cosine"),
    ("fusion", "average"),
]


@pytest.mark.parametrize(("option", "value"), VARIANTS)
@pytest.mark.slow
def test_each_option_changes_the_prediction_and_still_learns(option, value):
    rows = blobs(widths=WIDTHS)
    prediction = trained(**{option: value}).predict(rows.latents)
    assert accuracy(prediction.probs, rows.targets) > 0.9
    assert not np.array_equal(prediction.probs, trained().predict(rows.latents).probs)
    assert ("straightness:image" in prediction.details) == (option == "steps")
