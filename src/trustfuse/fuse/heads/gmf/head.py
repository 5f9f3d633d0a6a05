"""Geometry-based multimodal fusion (arXiv 2605.31193), with costs that hold on frozen features.

`transport.options` lists each departure from the printed method.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, SearchSpace
from trustfuse.fuse.heads.evidential import (
    evidence_of,
    evidential_loss,
    expected_cross_entropy,
    kl_to_uniform,
    mean_probs,
    opinion_output,
)
from trustfuse.fuse.heads.gmf.gates import Gates, gates, pair_mean, worst_mismatch
from trustfuse.fuse.heads.gmf.options import GmfOptions
from trustfuse.fuse.heads.gmf.spaces import Placed, WhiteSpace, shared_space
from trustfuse.fuse.heads.gmf.transport import (
    REFERENCE_ROWS,
    Geometry,
    TransportCosts,
    fit_geometry,
    fit_space,
)
from trustfuse.fuse.layers import LinearClassifier, PerModality, classifiers, projections
from trustfuse.fuse.maths import TINY, average, blend, weighted
from trustfuse.fuse.training.trainer import Trainer


class Gmf(Head):
    """One opinion a modality, weighted by transport costs that the task's loss cannot reach."""

    Options = GmfOptions
    options: GmfOptions
    search = SearchSpace(weight_decay=(4e-2, 1e-2, 1e-3, 1e-5))

    def __init__(self, shape: Shape, options: GmfOptions) -> None:
        super().__init__(shape, options)
        self.geometry = Geometry(len(shape.widths), options)
        if options.whiten:
            self.space = WhiteSpace(shape, options.width)
            self.classifiers = classifiers(shape)
        else:
            self.projections = projections(shape, options.width)
            layers = [LinearClassifier(options.width, shape) for _ in shape.widths]
            # At the printed learning rate, two layers never grow out of a small start.
            for layer in layers:
                layer.reset_parameters()
            self.classifiers = PerModality(layers)

    def _evidence(self, features: tuple[Tensor, ...], present: Tensor) -> Tensor:
        logits = self.classifiers(features)
        return evidence_of(logits, present, exponential=self.options.exponential)

    def read(self, batch: Batch) -> tuple[Tensor, Placed]:
        """Each modality's evidence, and where the row lies for the fields."""
        if self.options.whiten:
            return self._evidence(batch.features, batch.present), self.space(batch)
        latents = self.projections(batch.features)
        return self._evidence(latents.unbind(dim=1), batch.present), shared_space(latents)

    def _fuse(self, views: Tensor, costs: TransportCosts, batch: Batch) -> tuple[Tensor, Gates]:
        gate = gates(costs, views, batch, self.options)
        if self.options.geometric_mean:
            # A mean is only as sure as one modality. At inference the weights get unit length, so
            # that agreeing modalities add up and a lone one is left as it is.
            weights = gate.weights if self.training else normalize(gate.weights)
            logs = blend(views.clamp(min=TINY).log(), weights)
            fused = evidence_of(logs, batch.present.any(dim=1), exponential=True)
        else:
            fused = blend(views, gate.weights)
        discounted = self.options.discount and not self.training
        return weighted(fused, gate.consistency) if discounted else fused, gate

    def forward(self, batch: Batch) -> Output:
        (views, placed), present = self.read(batch), batch.present
        costs = self.geometry(placed)
        fused, gate = self._fuse(views, costs, batch)
        readings = {
            "intra_cost": gate.intra * present,
            "inter_cost": pair_mean(costs.inter, present, dim=1),
        }
        if self.options.steps > 1:
            readings["straightness"] = torch.where(present, costs.straightness, 1.0)
        output = opinion_output(fused, views, present)
        return replace(
            output,
            trust=gate.weights,
            risk=blend(gate.intra, batch.equal_shares) + pair_mean(costs.inter, present),
            mismatch=worst_mismatch(costs.residuals, present),
            details={**output.details, "consistency": gate.consistency},
            by_modality={**output.by_modality, **readings},
        )

    def task_loss(self, views: Tensor, costs: TransportCosts, batch: Batch) -> Tensor:
        """Eq. 11 and 13."""
        options, targets, lean = self.options, batch.targets, self.training
        fused, gate = self._fuse(views, costs, batch)
        opinions, counted = fused[:, None], batch.present.any(dim=1, keepdim=True)
        if options.modality_losses:
            opinions = torch.cat([opinions, views], dim=1)
            counted = torch.cat([counted, batch.present], dim=1)
        if options.misleading_kl:
            task = evidential_loss(
                opinions, targets, options.kl_weight, counted, gradient_only=lean
            )
        else:
            kl = options.kl_weight * kl_to_uniform(opinions)
            task = average(expected_cross_entropy(opinions, targets) + kl, targets, counted)
        conflict = (1 - gate.consistency).clamp(min=0) ** options.conflict_exponent
        unearned = kl_to_uniform(fused, gradient_only=lean)
        penalty = weighted(unearned, options.conflict_weight * conflict)
        return task + average(penalty, targets)

    def loss(self, batch: Batch, epoch: int) -> Tensor:
        """Eq. 14, with lambda_geo = 1. The two terms share no parameter."""
        views, placed = self.read(batch)
        geometric = self.geometry.loss(placed.starts, batch.present)
        return self.task_loss(views, self.geometry(placed), batch) + geometric

    def prepare(self, trainer: Trainer) -> None:
        if self.options.whiten:
            fit_space(self.space, self.geometry, trainer)

    def fit(self, trainer: Trainer) -> None:
        if self.options.whiten:
            self._fit_in_turn(trainer)
        else:
            self._fit_together(trainer)

    def _fit_together(self, trainer: Trainer) -> None:
        """Algorithm 1. The projection moves, so the clean reference is renewed every epoch."""
        reference = trainer.validation.sample(REFERENCE_ROWS)

        def merit() -> float:
            if self.options.standardise or self.options.relative:
                self.geometry.calibrate(self.read(reference)[1], reference.present)
            return trainer.validate(self).merit

        trainer.descend(self, merit=merit)

    def _fit_in_turn(self, trainer: Trainer) -> None:
        """In a fixed space no cost depends on the classifier, so each row's is found just once."""
        train, validation = fit_geometry(self, self.space, self.geometry, trainer)

        def read(batch: Batch, costs: TransportCosts) -> tuple[Tensor, TransportCosts, Batch]:
            return self._evidence(batch.features, batch.present), costs.take(batch.rows), batch

        def predict(batch: Batch) -> Tensor:
            return mean_probs(self._fuse(*read(batch, validation))[0])

        trainer.descend(
            self,
            lambda batch, _, optimizer: optimizer.minimize(self.task_loss(*read(batch, train))),
            parameters=self.classifiers.parameters(),
            merit=lambda: trainer.validate(self, predict).merit,
        )
