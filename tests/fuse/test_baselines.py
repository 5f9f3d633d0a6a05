"""The rules of the baselines that fuse logits or features, on cases worked by hand."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from support.synthetic import blobs, noisy, training_data
from trustfuse.core.rows import UNKNOWN, Task
from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.heads.baselines._contrastive import info_nce, nce_club
from trustfuse.fuse.heads.baselines._networks import DiagonalGaussian
from trustfuse.fuse.heads.baselines.disentangled_ssl import overlap
from trustfuse.fuse.heads.baselines.mla import avoiding
from trustfuse.fuse.heads.baselines.moddrop import survivors
from trustfuse.fuse.heads.baselines.ogm_ge import coefficients
from trustfuse.fuse.heads.baselines.pdf import co_belief, relative_calibration
from trustfuse.fuse.heads.baselines.qmf import rank_loss
from trustfuse.fuse.heads.registry import HEADS
from trustfuse.fuse.metrics import nll
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.fuse.training.trainer import Adam

LN3 = math.log(3)
BOTH = torch.tensor([[True, True]])
ONES = Batch((torch.ones(1, 1),) * 2, BOTH, torch.tensor([[0]]), torch.arange(1), torch.arange(1))


def build(name, **options):
    torch.manual_seed(0)
    kind = HEADS.load(name)
    return kind(Shape(Task(("a", "b")), ("x", "y"), (1, 1)), kind.Options(**options)).eval()


def with_values(name, values, **options):
    """A head whose parameters are all zero but for those given."""
    head = build(name, **options)
    for parameter in head.parameters():
        parameter.data.zero_()
    for key, value in values.items():
        head.get_parameter(key).data += torch.tensor(value)
    return head


def log_odds(head):
    return head(ONES).probs[0, 0, 0].logit().item()


def random_batch(flip_labels=False):
    features = torch.randn(2, 16, 1, generator=torch.Generator().manual_seed(0))
    targets = ((features[0] > 0) ^ flip_labels).long()
    return Batch(tuple(features), BOTH.expand(16, 2), targets, torch.arange(16), torch.arange(16))


def moved_by(loss, head):
    """The names of the head's parts that get a gradient."""
    names, parameters = zip(*head.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return {name.split(".")[0] for name, g in zip(names, gradients, strict=True) if g.any()}


def train(name, data):
    return train_method(name, {"epochs": 12}, data, TrainSettings(seeds=(0,), trials=1))[0]


def test_concat_augmented_learns_from_the_damaged_copies():
    data, rows = training_data(damaged=True), noisy(blobs(), "image")
    plain, augmented = train("concat", data), train("concat-augmented", data)
    losses = [nll(model.predict(rows.latents).probs, rows.targets) for model in (plain, augmented)]
    assert losses[1] < 0.8 * losses[0]
    assert len(augmented.record["seen_conditions"]) == 2
    assert augmented.record["notes"] == []


def test_concat_augmented_without_copies_is_concat_and_says_so():
    plain, augmented = (train(name, training_data(48)) for name in ("concat", "concat-augmented"))
    latents = blobs().latents
    np.testing.assert_array_equal(plain.predict(latents).probs, augmented.predict(latents).probs)
    assert augmented.record["seen_conditions"] == []
    assert "No damaged copies" in augmented.record["notes"][0]


def test_moddrop_hides_modalities_at_its_rate_but_never_all_that_a_row_has():
    torch.manual_seed(0)
    kept = survivors(torch.tensor([[True, True], [True, False]]).repeat(5000, 1), 0.3)
    assert (~kept[::2]).float().mean().item() == pytest.approx(0.3 * 0.7, abs=0.015)
    assert kept.any(dim=1).all()
    assert not kept[1::2, 1].any()


def test_qmf_weighs_logits_by_a_tenth_of_their_log_sum_exp():
    head = with_values("qmf", {"classifiers.0.bias": [LN3, 0], "classifiers.1.bias": [0, LN3 * 2]})
    weights = math.log(4) / 10, math.log(10) / 10
    assert log_odds(head) == pytest.approx(LN3 * (weights[0] - 2 * weights[1]), abs=1e-6)
    assert head(ONES).trust[0, 0].item() == pytest.approx(weights[0] / sum(weights))


@pytest.mark.parametrize(("weights", "loss"), [((0.9, 0.2), 0.5), ((0.3, 0.2), 0), ((0.2, 0.9), 0)])
def test_qmf_penalises_a_harder_row_for_confidence_beyond_the_gap(weights, loss):
    found = rank_loss(torch.tensor([weights]).T, torch.tensor([[0.7], [0.5]]), BOTH.T)
    assert found.item() == pytest.approx(loss)


def test_pdf_adds_the_others_share_of_the_log_confidences():
    found = co_belief(torch.tensor([[0.5, 0.25, 0.9]]), torch.tensor([[True, True, False]]))
    assert found[0, :2].tolist() == pytest.approx([0.5 + 2 / 3, 0.25 + 1 / 3])


def test_pdf_scales_down_only_the_modality_that_is_nearer_to_uniform():
    probs = torch.tensor([[0.6, 0.4], [0.1, 0.9]])[None, :, None]
    assert relative_calibration(probs, BOTH)[0].tolist() == pytest.approx([0.25, 1])
    # Both confidences are a half, so both beliefs are 1 before they are scaled.
    logits = {f"classifiers.{m}.bias": probs[0, m, 0].log().tolist() for m in range(2)}
    assert_close(with_values("pdf", logits)(ONES).trust[0], torch.tensor([0.25, 1]).softmax(dim=0))


def test_mla_weighs_a_modality_by_the_exponential_of_its_negative_entropy():
    values = {"adapters.0.0.bias": [1.0], "classifier.weight": [[50.0], [0]]}
    trust = with_values("mla", values, width=1)(ONES).trust
    assert trust[0].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_the_mla_projector_damps_the_direction_just_learnt():
    expected = torch.tensor([1 / 11, 1]).diag()
    assert_close(avoiding(torch.eye(2), torch.tensor([1.0, 0])), expected / expected.norm())


def test_mla_moves_its_classifier_only_where_the_projector_allows():
    head = with_values("mla", {"adapters.0.0.bias": [1.0, 1.0]}, width=2)
    head.projector = torch.tensor([0.0, 1]).diag()
    head.step(ONES, 1, Adam(head.parameters(), 0.1))
    assert head.classifier.weight.any(dim=0).tolist() == [False, True]


def test_mmtm_gates_one_modality_by_the_other():
    values = {
        "squeeze.0.weight": [[0, 1.0]],
        "excite.weight": [[LN3], [0]],
        "classifiers.0.weight": [[4.0], [0]],
    }
    assert log_odds(with_values("mmtm", values)) == pytest.approx(4 * 0.75 / 2)


def test_ogm_ge_slows_only_the_modality_that_is_ahead_of_another():
    truth = torch.tensor([[0.9, 0.3, 0.5]])
    found = coefficients(truth, torch.tensor([[True, True, False]]), modulation=0.1)
    assert found.tolist() == pytest.approx([1 - math.tanh(0.3), 1, 1])
    assert coefficients(truth, torch.tensor([[True, False, False]]), 0.1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("epoch", "pace"), [(50, 1 - math.tanh(0.1 * 0.75 / 0.5)), (51, 1)])
def test_ogm_ge_shortens_the_step_of_adam_while_it_modulates(epoch, pace):
    values = {"slices.0.bias": [LN3, 0]} | {f"slices.{m}.weight": [[1.0], [0]] for m in range(2)}
    head = with_values("ogm-ge", values, width=1)
    head.step(ONES, epoch, Adam(head.parameters(), 1.0))
    assert [adapter.weight.item() for adapter in head.adapters] == pytest.approx([pace, 1])


def test_i2m2_multiplies_the_modalities_and_the_joint_expert():
    odds = {"classifiers.0.bias": 2, "classifiers.1.bias": 1 / 3, "joint.1.bias": 9}
    head = with_values("i2m2", {key: [math.log(value), 0] for key, value in odds.items()})
    assert log_odds(head) == pytest.approx(math.log(6))


def test_the_kl_of_gaussians_matches_torch_distributions():
    first, second = torch.rand(2, 2, 5, generator=torch.Generator().manual_seed(0)) + 0.1
    for other, normal in ((None, Normal(0, 1)), (DiagonalGaussian(*second), Normal(*second))):
        assert_close(DiagonalGaussian(*first).kl(other), kl_divergence(Normal(*first), normal))


def test_mmib_has_a_task_loss_and_a_kl_term_for_each_of_its_three_bottlenecks():
    deviation = math.log1p(math.exp(-5))
    kl = (deviation**2 - 1) / 2 - math.log(deviation)
    loss = with_values("mmib", {}, kl_weight=0.5).loss(ONES, 1)
    assert loss.item() == pytest.approx(3 * (math.log(2) + 0.5 * kl))


def test_eau_leans_on_the_modality_of_least_variance():
    values = {
        "encoders.0.bias": [4.0, 0],
        "encoders.1.bias": [-4.0, math.log(1 + LN3)],
        "bottleneck.weight": [[0.1], [0]],
        "classifier.weight": [[1.0], [0]],
    }
    head = with_values("eau", values, width=1)
    assert head(ONES).trust[0].tolist() == pytest.approx([0.75, 0.25])
    assert log_odds(head) == pytest.approx(0.1 * (3 * (1 + 3) - 1 * (1 - 1)))


def test_the_contrastive_bounds_of_orthogonal_codes_leave_out_unpaired_rows():
    codes = torch.tensor([[2.0, 0], [0, 3], [1, 1]])
    paired = torch.tensor([True, True, False])
    assert info_nce(codes, codes, paired, 0.5).item() == pytest.approx(math.log1p(math.exp(-2)))
    assert nce_club(codes, codes, paired, 0.5).item() == pytest.approx(2 - (2 + 0 + 0 + 2) / 4)


def test_factorcl_bounds_nothing_where_its_codes_are_blank():
    """Each InfoNCE term is then log(rows) and each upper bound zero."""
    (bounds,) = with_values("factorcl", {}).objectives()
    batch = random_batch()
    batch.targets[8:] = UNKNOWN
    # Plain: a lower bound and a critic. With the label: the same, and one bound a modality.
    assert bounds(batch)[0].item() == pytest.approx(2 * math.log(16) + 4 * math.log(8))


def test_factorcl_trains_all_but_the_probe_and_the_probe_trains_nothing_else():
    head, batch = build("factorcl"), random_batch()
    parts = {name for name, _ in head.named_children()}
    assert moved_by(head.objectives()[0](batch)[0], head) == parts - {"probe"}
    assert moved_by(head.loss(batch, 1), head) == {"probe"}


def test_disentangled_ssl_learns_one_code_a_stage_and_reads_no_label():
    head = build("disentangled-ssl")
    for objective, part in zip(head.objectives(), ("shared", "specific"), strict=True):
        losses = []
        for flip_labels in (False, True):
            torch.manual_seed(0)
            losses.append(objective(random_batch(flip_labels))[0])
        assert losses[0] == losses[1]
        assert moved_by(losses[0], head) == {part}


def test_codes_overlap_only_if_they_vary_together():
    shared = torch.tensor([1.0, 1, -1, -1]).view(4, 1, 1)
    assert overlap(shared, shared).item() == 4
    assert overlap(shared.roll(1, dims=0), shared).item() == 0
