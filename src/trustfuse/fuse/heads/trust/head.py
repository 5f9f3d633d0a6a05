"""The default head: calibrated experts, gated by signs of damage and by their agreement."""

import torch
from torch import Tensor

from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, SearchSpace
from trustfuse.fuse.heads.trust.agreement import Agreement, AgreementFeatures
from trustfuse.fuse.heads.trust.calibration import Evidence, terms_of
from trustfuse.fuse.heads.trust.damage import DamageScorer
from trustfuse.fuse.heads.trust.experts import KernelRidgeExperts, MlpExperts, Readings
from trustfuse.fuse.heads.trust.folds import CLEAN, FoldedRows, TrainingRows
from trustfuse.fuse.heads.trust.mixture import Case, Mixture
from trustfuse.fuse.heads.trust.options import TrustOptions
from trustfuse.fuse.maths import shares, with_joint
from trustfuse.fuse.training.trainer import Trainer

_ALARMING = 4.0
"""Deviations at which an input is as likely damaged as not."""
_KEPT = 0.55
"""The chance that a modality stays, in the rows that teach the weights for absences."""


class Trust(Head):
    """Whatever combines the experts is fitted on rows that they have not seen."""

    Options = TrustOptions
    search = SearchSpace()
    one_fit = True
    trains_with_absences = True
    large: Tensor

    def __init__(self, shape: Shape, options: TrustOptions) -> None:
        super().__init__(shape, options)
        count = len(shape.modalities)
        self.uses_damaged_copies = options.damaged_copies
        self.panel, self.network = KernelRidgeExperts(shape), MlpExperts(shape, options)
        self.evidence, self.health = Evidence(count + 1), DamageScorer(count)
        self.agreement, self.mixture = Agreement(count), Mixture(count, options)
        self.register_buffer("large", torch.tensor(False))

    def forward(self, batch: Batch) -> Output:
        case = self._case(batch, self.panel(batch))
        probs, belief = self.mixture(case, self.panel.prior)
        harm = case.damage
        sound = torch.where(batch.present, (2 * (_ALARMING - harm)).sigmoid(), 1.0).prod(dim=1)
        alone = (case.evidence[:, :-1] + self.panel.prior.log()).softmax(dim=-1)
        odd = {"odd": case.odd} if len(self.shape.modalities) > 2 else {}
        return Output(
            probs,
            trust=shares(belief),
            risk=1 - sound * probs.amax(dim=-1).mean(dim=-1),
            mismatch=_any_stranger(case.odd, batch.present),
            by_modality={"damage": harm, "probs": alone, **odd},
        )

    def size(self) -> int:
        stored = sum(tensor.numel() for tensor in self.state_dict().values())
        return stored if self.large else stored - self.network.size()

    def fit(self, trainer: Trainer) -> None:
        """Closed forms and convex fits leave a seed little to change, so all seeds share one."""
        fitted = trainer.once(("trust", self.options.model_dump_json()), lambda: self._fit(trainer))
        self.large = fitted.large
        for name, part in fitted.named_children():
            setattr(self, name, part)

    def _fit(self, trainer: Trainer) -> "Trust":
        material = TrainingRows.of(trainer, self.shape)
        support = material.support
        self.large = (support.damaged == CLEAN).sum() < len(trainer.train)
        if self.large:
            self.network.fit(trainer)
        with torch.no_grad():
            self.panel.fit(support, trainer.scaler, self.options.joint)
            self.mixture.note_absences(support.batch.present[support.damaged == CLEAN])
            # The network has no folds: it has seen every training row.
            rows = (
                material.validation
                if self.large
                else FoldedRows.join([support, material.validation])
            )
            readings = self.panel.held_out(rows)
            self.panel.forget_folds()
            self._fit_on_held_out(rows, readings)
        return self

    def _fit_on_held_out(self, rows: FoldedRows, readings: Readings) -> None:
        prior, clean = self.panel.prior, rows.damaged == CLEAN
        sound, read = rows.take(clean), readings.take(clean)
        present = sound.batch.present
        heard = with_joint(present)
        self.evidence.fit(self._terms(sound.batch, read), sound.batch.targets, heard)
        self.health.fit(read.signs, present)

        # What the joint expert read of these rows is void, so only those count that shut it out.
        kept = present & (torch.rand_like(present.float()) < _KEPT)
        fewer = (kept.sum(dim=1) > 1) & (present & ~kept & ~self.mixture.optional).any(dim=1)
        thinned = sound._replace(batch=sound.batch.keeping(kept)).take(fewer)
        rows, readings = FoldedRows.join([rows, thinned]), readings.then(read.take(fewer))

        clean = rows.damaged == CLEAN
        sound, read = rows.take(clean), readings.take(clean)
        evidence = self.evidence(self._terms(sound.batch, read), prior)
        self.agreement.fit(self._testimony(sound.batch, read, evidence), sound.folds, prior)
        self.mixture.fit(self._case(rows.batch, readings), rows.batch.targets, clean, prior)

    def _terms(self, batch: Batch, readings: Readings) -> Tensor:
        logits = self.network.logits(batch) if self.large else None
        return terms_of(readings.scores, logits, self.panel.prior)

    def _testimony(self, batch: Batch, readings: Readings, evidence: Tensor) -> AgreementFeatures:
        widths = self.shape.widths
        directions = [
            view.space.directions(rows) if widths.count(rows.shape[1]) > 1 else rows[:, None, :0]
            for view, rows in zip(self.panel.views, batch.features, strict=True)
        ]
        return AgreementFeatures(
            evidence[:, :-1], readings.sketches, readings.guesses, batch.present, directions
        )

    def _case(self, batch: Batch, readings: Readings) -> Case:
        evidence = self.evidence(self._terms(batch, readings), self.panel.prior)
        odd = self.agreement(self._testimony(batch, readings, evidence), self.panel.prior)
        return Case(evidence, odd, batch.present, *self.health(readings.signs, batch.present))


def _any_stranger(odd: Tensor, present: Tensor) -> Tensor:
    """The log of the mean likelihood ratio; far below any pair's where there is no pair."""
    count = present.sum(dim=1)
    mean = odd.masked_fill(~present, -1e4).logsumexp(dim=1) - count.clamp(min=1).log()
    return torch.where(count > 1, mean, -20.0)
