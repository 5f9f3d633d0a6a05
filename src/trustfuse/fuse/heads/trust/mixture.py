"""The prediction: a gated product of experts, averaged over which input, if any, is useless.

For one row, let m and k range over its modalities. Names in capitals are in `constants.py`.
`damage` and `total` are first multiplied by 1 - `white_noise`, since a noisy input still gives a
weak but unbiased answer. Each input gets a gate, which is 0 if it is absent:

    gate_m = (1 + relu(damage_m - Z_ORDINARY)) ^ -slope_m

where slope_m blends the two exp(`log_gate_slopes`) of the modality by `familiar`.

Hypothesis 0 is that every input is of use, and hypothesis m that just input m is not, which sets
gate_m to 0. Under each hypothesis:

    strength_m = 1 - white_noise_m / 2
    weight_m   = gate_m / (1 + sum_{k != m} exp(log_overlap_km) gate_k strength_k)
    joint_gate = (prod_m gate_m) ^ JOINT_GATE_EXPONENT * min_m strength_m
    logits     = log prior + (1 - taken * joint_gate) * sum_m weight_m evidence_m
                           + given * joint_gate * evidence_joint

So an expert has a weight of one when it is alone, and less where others repeat what it says.
`taken` and `given` are learnt. The product skips absent modalities that are `often_absent`, and the
joint gate is 0 with fewer than two inputs. The log odds of hypothesis m against hypothesis 0 are

    log_odds_m = log MISMATCH_PRIOR_ODDS + mismatch_m
                 + log softmax_m(ATTRIBUTION_SLOPE * min(total, Z_EXTREME))
                 + (mild_m + severe_m) * (1 - familiar_m * sigmoid(familiar_discount_m))
                 + relu(damage_m - max_damage_m)
    mild_m     = MILD_DAMAGE_SLOPE * (clip(damage_m, Z_ORDINARY, Z_RARE) - Z_ORDINARY)
    severe_m   = (1 + severe_slope_m / 4) * (clip(damage_m, Z_RARE, Z_EXTREME) - Z_RARE)

A row's only input has SINGLE_INPUT_PRIOR_ODDS and no mild term. The posterior is the softmax of the
log odds, and the probabilities are the posterior mean of softmax(logits).
"""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.heads.trust.calibration import minimise
from trustfuse.fuse.heads.trust.constants import (
    ATTRIBUTION_SLOPE,
    JOINT_GATE_EXPONENT,
    MILD_DAMAGE_SLOPE,
    MISMATCH_PRIOR_ODDS,
    MIXTURE_PRIOR_STD,
    OFTEN_ABSENT_SHARE,
    SINGLE_INPUT_PRIOR_ODDS,
    Z_EXTREME,
    Z_ORDINARY,
    Z_RARE,
)
from trustfuse.fuse.maths import TINY, average, blend, of_truth, weighted


class MixtureInputs(NamedTuple):
    evidence: Tensor
    """(rows, modalities + 1, questions, answers), the joint expert's last."""
    mismatch: Tensor
    """(rows, modalities), from `Agreement`."""
    present: Tensor
    damage: Tensor
    """This and the rest are the `DamageScores`."""
    total: Tensor
    familiar: Tensor
    white_noise: Tensor


class _Hypotheses(NamedTuple):
    """What does not depend on the experts' weights. Each starts with (rows, hypotheses)."""

    posterior: Tensor
    gates: Tensor
    strengths: Tensor
    """Each gate times its input's strength."""
    joint_gate: Tensor


def _loss(probs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return -average(weighted(of_truth(probs, targets).clamp(min=TINY).log(), weights), targets)


class Mixture(nn.Module):
    often_absent: Tensor
    """(modalities,) whether the joint expert has often seen rows without it."""
    max_damage: Tensor
    """(modalities,) the highest damage score of any held-out row."""

    def __init__(
        self, modalities: int, *, use_joint: bool, use_gates: bool, use_mismatch: bool
    ) -> None:
        super().__init__()
        self.use_joint, self.use_gates, self.use_mismatch = use_joint, use_gates, use_mismatch
        self._reset_weights(torch.zeros(modalities))
        self.log_gate_slopes = nn.Parameter(torch.full((modalities, 2), -1.5))
        self.severe_slope = nn.Parameter(torch.zeros(modalities))
        self.familiar_discount = nn.Parameter(torch.zeros(modalities))
        self.register_buffer("often_absent", torch.zeros(modalities, dtype=torch.bool))
        self.register_buffer("max_damage", torch.zeros(modalities))

    def _reset_weights(self, like: Tensor) -> None:
        self.log_overlap = nn.Parameter(like.new_full((len(like), len(like)), -1.5))
        self.joint = nn.Parameter(like.new_zeros(2))

    def note_absences(self, present: Tensor) -> None:
        self.often_absent = present.float().mean(dim=0) < 1 - OFTEN_ABSENT_SHARE

    def fit(
        self, inputs: MixtureInputs, targets: Tensor, clean: Tensor, prior: Tensor, tables: Tensor
    ) -> None:
        """`tables` marks the modalities that are no embeddings."""
        self.max_damage = inputs.damage.amax(dim=0).clamp(min=Z_RARE)
        clean_inputs = MixtureInputs(*(values[clean] for values in inputs))
        self._fit(clean_inputs, targets[clean], clean[clean], prior)
        # A table's outliers may be the rows that matter. An encoder's few say nothing of damage.
        self.severe_slope.data = torch.where(tables, self.severe_slope, self.severe_slope.relu())
        # The experts cope with the damaged copies, which must not lower the slope for other damage.
        self.severe_slope.requires_grad_(False)
        # Nor may they move the experts' weights, which clean rows need.
        for weights in (self.log_overlap, self.joint):
            weights.requires_grad_(False)
        self._fit(inputs, targets, clean, prior)

    def _fit(self, inputs: MixtureInputs, targets: Tensor, clean: Tensor, prior: Tensor) -> None:
        """Damaged rows together weigh at most half as much as the clean ones."""
        weights = torch.where(clean, 1.0, min(1.0, float(clean.sum() / (2 * (~clean).sum() + 1))))

        def loss() -> Tensor:
            probs = self._probs(inputs, self._hypotheses(inputs), prior)
            return _loss(probs, targets, weights / weights.mean())

        minimise(self, loss, int(weights.sum()), MIXTURE_PRIOR_STD)

    def with_weights_from(self, inputs: MixtureInputs, targets: Tensor, prior: Tensor) -> "Mixture":
        """A copy that has learnt the experts' weights anew, from just these clean rows.

        The parameters for damage stay, since clean rows say little of them.
        """
        other = copy.deepcopy(self).requires_grad_(False)
        other._reset_weights(self.max_damage)
        hypotheses = other._hypotheses(inputs)

        def loss() -> Tensor:
            return _loss(other._probs(inputs, hypotheses, prior), targets, prior.new_ones(1))

        minimise(other, loss, len(targets), MIXTURE_PRIOR_STD, [self.log_overlap, self.joint])
        return other

    def forward(self, inputs: MixtureInputs, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities, and (rows, modalities) the posterior mean of each gate."""
        hypotheses = self._hypotheses(inputs)
        return self._probs(inputs, hypotheses, prior), blend(hypotheses.gates, hypotheses.posterior)

    def _hypotheses(self, inputs: MixtureInputs) -> _Hypotheses:
        not_noise = 1 - inputs.white_noise
        inputs = inputs._replace(damage=inputs.damage * not_noise, total=inputs.total * not_noise)
        gates, posterior = self._gates(inputs), self._posterior(inputs)
        others = 1 - torch.eye(gates.shape[1], device=gates.device)
        # From here on, the second dimension is the hypothesis.
        gates = gates[:, None] * torch.cat([torch.ones_like(others[:1]), others])
        strength = 1 - inputs.white_noise[:, None] / 2
        product = torch.where(inputs.present[:, None] | ~self.often_absent, gates, 1.0).prod(dim=-1)
        has_joint = (inputs.present.sum(dim=1, keepdim=True) > 1) & self.use_joint
        joint_gate = (product**JOINT_GATE_EXPONENT * has_joint * strength.amin(dim=2))[..., None]
        return _Hypotheses(posterior, gates, gates * strength, joint_gate)

    def _probs(self, inputs: MixtureInputs, hypotheses: _Hypotheses, prior: Tensor) -> Tensor:
        posterior, gates, strengths, joint_gate = hypotheses
        others = 1 - torch.eye(gates.shape[2], device=gates.device)
        weights = gates / (1 + strengths @ (self.log_overlap.exp() * others))
        taken, given = self.joint[0].sigmoid(), self.joint[1].exp() / 2
        weights = torch.cat([weights * (1 - taken * joint_gate), given * joint_gate], dim=-1)
        logits = (weights @ inputs.evidence.flatten(2)).unflatten(2, prior.shape) + prior.log()
        return blend(logits.softmax(dim=-1), posterior)

    def _gates(self, inputs: MixtureInputs) -> Tensor:
        if not self.use_gates:
            return inputs.present.float()
        kinds = torch.stack([inputs.familiar, 1 - inputs.familiar], dim=-1)
        excess = (inputs.damage - Z_ORDINARY).relu().log1p()[..., None] * kinds
        return (-(excess * self.log_gate_slopes.exp()).sum(dim=-1)).exp() * inputs.present

    def _posterior(self, inputs: MixtureInputs) -> Tensor:
        """(rows, 1 + modalities): the probability of each hypothesis."""
        paired = inputs.present.sum(dim=1, keepdim=True) > 1
        prior_odds = torch.where(paired, MISMATCH_PRIOR_ODDS, SINGLE_INPUT_PRIOR_ODDS)
        log_odds = prior_odds.log() + inputs.mismatch * self.use_mismatch
        attribution = ATTRIBUTION_SLOPE * inputs.total.clamp(max=Z_EXTREME) * self.use_gates
        log_odds = log_odds + attribution.masked_fill(~inputs.present, -1e4).log_softmax(dim=1)
        if self.use_gates:
            log_odds = log_odds + self._damage_log_odds(inputs, paired)
        log_odds = log_odds.masked_fill(~inputs.present, -math.inf)
        return nn.functional.pad(log_odds, (1, 0)).softmax(dim=1)

    def _damage_log_odds(self, inputs: MixtureInputs, paired: Tensor) -> Tensor:
        mild = MILD_DAMAGE_SLOPE * (inputs.damage.clamp(Z_ORDINARY, Z_RARE) - Z_ORDINARY)
        # Learnt, though slowly: in some tasks the outliers are the rows that matter.
        severe = (1 + self.severe_slope / 4) * (inputs.damage.clamp(Z_RARE, Z_EXTREME) - Z_RARE)
        beyond_seen = (inputs.damage - self.max_damage).relu()
        in_range = mild * paired + severe
        return in_range * (1 - inputs.familiar * self.familiar_discount.sigmoid()) + beyond_seen
