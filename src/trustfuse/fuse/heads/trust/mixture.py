"""The verdict: a gated product of experts, averaged over which input, if any, is useless."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.heads.trust.calibration import minimise
from trustfuse.fuse.heads.trust.options import TrustOptions
from trustfuse.fuse.maths import TINY, average, blend, of_truth, weighted

_STRANGERS = 0.03
"""The prior odds that a row has an input from another row."""
_LONE = 0.002
"""The prior odds that a row's only input is useless."""
_ORDINARY, _RARE, _EXTREME = 1.0, 3.0, 8.0
"""Deviations of damage. Between the first two, clean and damaged inputs overlap."""
_SUSPICION = 2.0
"""Log odds of being useless, for each deviation in that range."""
_BLAME = 2.0
"""Log odds of being the one at fault, for each deviation more than the other inputs show."""
_JOINT_STRICTNESS = 3
_OFTEN = 0.05


class Case(NamedTuple):
    evidence: Tensor
    """(rows, modalities + 1, questions, answers), the joint expert's last."""
    odd: Tensor
    """(rows, modalities), from `Agreement`."""
    present: Tensor
    damage: Tensor
    """This and the rest are the `Symptoms`."""
    total: Tensor
    familiar: Tensor
    static: Tensor


class Mixture(nn.Module):
    """With gates g, an expert's weight is g_m / (1 + sum_k overlap_mk g_k): one when it is alone,
    and less where others repeat what it says. The joint expert counts only while every gate is
    open.
    """

    optional: Tensor
    """(modalities,) whether the joint expert has often seen rows without it."""
    worst: Tensor
    """(modalities,) the most damage that any held-out row showed."""

    def __init__(self, modalities: int, options: TrustOptions) -> None:
        super().__init__()
        self.options = options
        self.overlap = nn.Parameter(torch.full((modalities, modalities), -1.5))
        self.joint = nn.Parameter(torch.zeros(2))
        self.closing = nn.Parameter(torch.tensor([-1.5, -1.5]).repeat(modalities, 1))
        self.alarm = nn.Parameter(torch.zeros(modalities))
        self.allowance = nn.Parameter(torch.zeros(modalities))
        self.register_buffer("optional", torch.zeros(modalities, dtype=torch.bool))
        self.register_buffer("worst", torch.zeros(modalities))

    def note_absences(self, present: Tensor) -> None:
        self.optional = present.float().mean(dim=0) < 1 - _OFTEN

    def fit(self, case: Case, targets: Tensor, clean: Tensor, prior: Tensor) -> None:
        self.worst = case.damage.amax(dim=0).clamp(min=_RARE)
        self._fit(Case(*(values[clean] for values in case)), targets[clean], clean[clean], prior)
        # Coping with familiar damage must not quiet the alarm for other kinds.
        self.alarm.requires_grad_(False)
        self._fit(case, targets, clean, prior)

    def _fit(self, case: Case, targets: Tensor, clean: Tensor, prior: Tensor) -> None:
        """Damaged rows together weigh at most half as much as the clean ones."""
        weights = torch.where(clean, 1.0, min(1.0, float(clean.sum() / (2 * (~clean).sum() + 1))))

        def loss() -> Tensor:
            likelihood = of_truth(self(case, prior)[0], targets).clamp(min=TINY)
            return -average(weighted(likelihood.log(), weights / weights.mean()), targets)

        minimise(self, loss, int(weights.sum()), spread=1.5)

    def forward(self, case: Case, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities, and (rows, modalities) how far each input is believed, from 0 to 1."""
        # White noise leaves a faint answer, which is of use and repeats less of the others'.
        clear = 1 - case.static
        case = case._replace(damage=case.damage * clear, total=case.total * clear)
        gates, chances = self._gates(case), self._chances(case)
        others = 1 - torch.eye(gates.shape[1], device=gates.device)
        states = gates[:, None] * torch.cat([torch.ones_like(others[:1]), others])
        loudness = 1 - case.static[:, None] / 2
        weights = states / (1 + (states * loudness) @ (self.overlap.exp() * others))
        whole = torch.where(case.present[:, None] | ~self.optional, states, 1.0).prod(dim=-1)
        counts = (case.present.sum(dim=1, keepdim=True) > 1) & self.options.joint
        whole = (whole**_JOINT_STRICTNESS * counts * loudness.amin(dim=2))[..., None]
        taken, given = self.joint[0].sigmoid(), self.joint[1].exp() / 2
        weights = torch.cat([weights * (1 - taken * whole), given * whole], dim=-1)
        logits = (weights @ case.evidence.flatten(2)).unflatten(2, prior.shape) + prior.log()
        return blend(logits.softmax(dim=-1), chances), blend(states, chances)

    def _gates(self, case: Case) -> Tensor:
        if not self.options.gates:
            return case.present.float()
        kinds = torch.stack([case.familiar, 1 - case.familiar], dim=-1)
        excess = (case.damage - _ORDINARY).relu().log1p()[..., None] * kinds
        return (-(excess * self.closing.exp()).sum(dim=-1)).exp() * case.present

    def _chances(self, case: Case) -> Tensor:
        """(rows, 1 + modalities): that every input is of use, or that just this one is not."""
        paired = case.present.sum(dim=1, keepdim=True) > 1
        odds = torch.where(paired, _STRANGERS, _LONE).log() + case.odd * self.options.suspects
        blame = _BLAME * case.total.clamp(max=_EXTREME) * self.options.gates
        odds = odds + blame.masked_fill(~case.present, -1e4).log_softmax(dim=1)
        if self.options.gates:
            odds = odds + self._suspicion(case, paired)
        odds = odds.masked_fill(~case.present, -math.inf)
        return nn.functional.pad(odds, (1, 0)).softmax(dim=1)

    def _suspicion(self, case: Case, paired: Tensor) -> Tensor:
        mild = _SUSPICION * (case.damage.clamp(_ORDINARY, _RARE) - _ORDINARY)
        # Learnt, though slowly: in some tasks the outliers are the rows that matter.
        severe = (1 + self.alarm / 4) * (case.damage.clamp(_RARE, _EXTREME) - _RARE)
        unheard_of = (case.damage - self.worst).relu()
        return (mild * paired + severe) * (
            1 - case.familiar * self.allowance.sigmoid()
        ) + unheard_of
