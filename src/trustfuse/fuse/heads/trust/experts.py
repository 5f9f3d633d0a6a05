"""The experts: kernel ridge regression and, for more rows than a kernel can hold, small MLPs."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.heads.trust.constants import (
    AUXILIARY_GAMMA,
    AUXILIARY_RIDGE,
    LANDMARKS,
    MLP_HIDDEN,
    MLP_PRIOR_PRECISION,
    PCA_COMPONENTS,
    ROOT_TOLERANCE,
    VALIDATION_ROWS,
)
from trustfuse.fuse.heads.trust.damage import DamageFeatures, WhiteNoiseDetector
from trustfuse.fuse.heads.trust.folds import CLEAN, NO_FOLD, FoldedRows
from trustfuse.fuse.heads.trust.kernel_ridge import (
    Kernel,
    KernelRidge,
    PredictiveVariance,
    choose_kernel,
    fixed_sample,
    squared_distances,
)
from trustfuse.fuse.layers import LinearClassifier, PerModality, classifiers, projections
from trustfuse.fuse.linalg import principal_axes
from trustfuse.fuse.maths import blend, cross_entropy, weighted
from trustfuse.fuse.scaling import EMBEDDING_WIDTH, LENGTH, ColumnScaler, Scaler
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.trainer import Adam, Trainer

M = TypeVar("M", bound=nn.Module)


def copy_with(module: M, replaced: Mapping[int, object]) -> M:
    """A copy that shares the module's tensors, with other objects for those whose id is given."""
    shared = {id(tensor): tensor for tensor in (*module.buffers(), *module.parameters())}
    return copy.deepcopy(module, {**shared, **replaced})


class ExpertOutputs(NamedTuple):
    scores: Tensor
    """(rows, modalities + 1, questions, answers): p - prior by least squares, the joint's last."""
    damage_features: Tensor
    """(rows, modalities, features), in the order of `DamageFeatures`."""
    projections: Tensor
    """(rows, modalities, components): each input's PCA projection."""
    predicted_projections: Tensor
    """(rows, modalities, modalities, components): from each modality, of each modality."""

    def take(self, rows: Tensor) -> "ExpertOutputs":
        return ExpertOutputs(*(values[rows] for values in self))

    @classmethod
    def join(cls, parts: Sequence["ExpertOutputs"]) -> "ExpertOutputs":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class FeatureMap(nn.Module):
    """Maps one modality's scaled rows to the points that kernels compare, of length about one.

    An embedding's length says more of its input's quality than of its class, so it is set to one
    and returned separately. An embedding without negative values is a histogram of activations,
    whose square roots compare better (the Hellinger distance).
    """

    zero: Tensor
    """Where a raw vector of zeros lies after scaling."""
    unit: Tensor
    """The raw size of one scaled unit of each column."""
    mean: Tensor
    factor: Tensor
    is_embedding: Tensor
    takes_roots: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.white_noise = WhiteNoiseDetector(width)
        for name in ("zero", "unit", "mean", "factor"):
            self.register_buffer(name, torch.zeros(width))
        for name in ("is_embedding", "takes_roots"):
            self.register_buffer(name, torch.tensor(False))

    def fit(self, rows: Tensor, scaler: ColumnScaler) -> None:
        self.zero = -scaler.origin * scaler.factor
        self.unit = torch.where(scaler.factor > 0, 1 / scaler.factor, 0.0)
        self.factor = torch.full_like(self.factor, 1 / LENGTH)
        if len(rows) < 2:
            return
        self.is_embedding = (scaler.factor > 0).sum() >= EMBEDDING_WIDTH
        self.takes_roots = self.is_embedding & (rows - self.zero > -ROOT_TOLERANCE).all()
        if self.takes_roots:
            variance, self.mean = torch.var_mean(self._roots(rows), dim=0)
            factor = (variance + variance[scaler.factor > 0].median()).clamp(min=1e-12).rsqrt()
            self.factor = factor / (variance * factor.square()).sum().sqrt().clamp(min=1e-6)
        elif self.is_embedding:
            self.white_noise.fit(rows)

    def forward(self, rows: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Points, at the origin where absent; and their distances from the mean and from zero."""
        values = self._roots(rows) if self.takes_roots else rows - self.zero
        points = (values - self.mean if self.takes_roots else rows) * self.factor * present[:, None]
        radii, norms = (v.norm(dim=1).clamp(min=1e-2) for v in (points, values * self.factor))
        return (points / radii[:, None] if self.is_embedding else points), radii, norms

    def directions(self, rows: Tensor) -> Tensor:
        """(rows, 2, width): unit vectors in the encoder's own axes, as stored and centred."""
        both = torch.stack([rows - self.zero, rows], dim=1) * self.unit
        return nn.functional.normalize(both, dim=-1)

    def _roots(self, rows: Tensor) -> Tensor:
        return (rows - self.zero).clamp(min=0).sqrt()


class _ModalityOutputs(NamedTuple):
    distances: Tensor
    """(rows, support rows of the joint expert), squared."""
    scores: Tensor
    damage_features: Tensor
    projections: Tensor
    predicted_projections: Tensor


class ModalityExpert(nn.Module):
    """One modality's support rows, and three kernel regressions on them.

    `classifier` predicts the answers. `auxiliary` predicts whether a row is a damaged copy (the
    damage probe), and every modality's PCA projection. `variance` is that of a Gaussian process on
    the `landmarks`, a sample of the clean rows.
    """

    support: Tensor
    landmarks: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.feature_map = FeatureMap(width)
        self.classifier, self.auxiliary = KernelRidge(), KernelRidge()
        self.variance = PredictiveVariance()
        self.register_buffer("support", torch.zeros(0, width, dtype=torch.float16))
        self.register_buffer("landmarks", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("axes", torch.zeros(width, PCA_COMPONENTS))

    def fit_support(
        self, features: Tensor, present: Tensor, clean: Tensor, scaler: ColumnScaler
    ) -> None:
        self.feature_map.fit(features[present & clean], scaler)
        points = self.feature_map(features, present)[0]
        self.support = points.half()
        axes, variances = principal_axes(points[present & clean], PCA_COMPONENTS)
        # Half whitened: the first axes are the easiest to predict, but must not outweigh the rest.
        self.axes = axes * (variances.sqrt() * variances.sqrt().sum()).clamp(min=1e-12).rsqrt()

    def forward(
        self, features: Tensor, present: Tensor, members: Tensor, shared: int, without: int | None
    ) -> _ModalityOutputs:
        """It learnt from the support rows in `members`. The first `shared` are the joint's."""
        distinct, positions = _distinct_rows(features, present)
        features = features[distinct]
        points, radii, norms = self.feature_map(features, present[distinct])
        to_all = squared_distances(points, self.support.float())
        members = members[: len(self.support)]
        distances = to_all if members.all() else to_all[:, members]
        auxiliary = self.auxiliary(distances, without)
        damage_features = DamageFeatures(
            probe=auxiliary[:, 0],
            variance=self.variance.log_odds(distances[:, self.landmarks], without),
            radius=radii.log(),
            norm=norms.log(),
            white_noise=self.feature_map.white_noise(features, self.feature_map.zero),
        )
        outputs = (
            to_all[:, :shared],
            self.classifier(distances, without),
            torch.stack(damage_features, dim=1),
            points @ self.axes,
            auxiliary[:, 1:].unflatten(1, (-1, PCA_COMPONENTS)),
        )
        return _ModalityOutputs(*(values[positions] for values in outputs))


def _distinct_rows(features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The rows to compute, and each row's position among them.

    Thresholds are set on the same rows under every pattern of absent modalities, and a damaged
    copy differs from its row in one modality, so most inputs repeat.
    """
    numbers = torch.arange(len(features), device=features.device)
    keys = features.contiguous().view(torch.int32).sum(dim=1).unique(return_inverse=True)[1]
    first = numbers.scatter_reduce(0, keys, numbers, "amin", include_self=False)[keys]
    equal = (features == features[first]).all(dim=1) & (present == present[first])
    distinct, positions = torch.where(equal, first, numbers).unique(return_inverse=True)
    return distinct, positions


class KernelRidgeExperts(nn.Module):
    """An expert for each modality, and a joint one on the mean of their squared distances."""

    prior: Tensor
    """(questions, answers)."""
    members: Tensor
    """(modalities, support rows) whether a modality's expert learnt from the row."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.by_modality = nn.ModuleList(ModalityExpert(width) for width in shape.widths)
        self.joint = KernelRidge()
        self.register_buffer("prior", torch.ones(shape.questions, shape.answers))
        self.register_buffer("members", torch.zeros(0, 0, dtype=torch.bool))

    @property
    def experts(self) -> list[ModalityExpert]:
        return [expert for expert in self.by_modality if isinstance(expert, ModalityExpert)]

    def fit(self, rows: FoldedRows, scaler: Scaler, joint: bool) -> None:
        batch, clean = rows.batch, rows.damaged == CLEAN
        answers = self._centred_answers(batch.targets, clean)
        # A support holds the clean rows, which the joint expert reads too, then its own copies.
        supports = [clean | (rows.damaged == m) for m in range(len(self.experts))]
        projected = []
        for m, (expert, own) in enumerate(zip(self.experts, supports, strict=True)):
            column, features, present = scaler.columns[m], batch.features[m], batch.present[:, m]
            assert isinstance(column, ColumnScaler)
            expert.fit_support(features[own], present[own], clean[own], column)
            projected.append(expert.feature_map(features, present)[0] @ expert.axes)
        auxiliary_targets = torch.cat([~clean[:, None], *projected], dim=1)
        auxiliary_kernel = Kernel(AUXILIARY_GAMMA, AUXILIARY_RIDGE)
        self.members = torch.stack(supports) & batch.present.T
        count = int(clean.sum())
        joint_distances = answers.new_zeros(count, count)
        for m, (expert, own) in enumerate(zip(self.experts, supports, strict=True)):
            distances = squared_distances(expert.support.float(), expert.support.float())
            joint_distances += distances[:count, :count] / len(self.experts)
            present, used = batch.present[own, m], self.members[m]
            distances, folds = distances[present][:, present], rows.folds[used]
            n_clean = int(clean[used].sum())
            kernel = choose_kernel(
                distances[:n_clean, :n_clean], answers[used][:n_clean], folds[:n_clean]
            )
            expert.classifier.fit(distances, answers[used], folds, kernel)
            expert.auxiliary.fit(distances, auxiliary_targets[used], folds, auxiliary_kernel)
            expert.landmarks = landmarks = fixed_sample(n_clean, LANDMARKS).to(folds.device)
            expert.variance.fit_rows(distances[landmarks][:, landmarks], folds[landmarks])
            self.members[m] = False
            self.members[m, : len(present)] = present
        count = count if joint else 0
        given = joint_distances[:count, :count], answers[:count], rows.folds[:count]
        self.joint.fit(*given, choose_kernel(*given))

    def forward(self, batch: Batch, without: int | None = None) -> ExpertOutputs:
        shared = len(self.joint.weights)
        own = [
            expert(batch.features[m], batch.present[:, m], self.members[m], shared, without)
            for m, expert in enumerate(self.experts)
        ]
        distances, scores, *others = zip(*own, strict=True)
        joint = self.joint(torch.stack(distances).mean(dim=0), without)
        return ExpertOutputs(
            torch.stack([*scores, joint], dim=1).unflatten(2, self.prior.shape),
            *(torch.stack(values, dim=1) for values in others),
        )

    def out_of_fold(self, rows: FoldedRows) -> ExpertOutputs:
        """Each row's outputs from experts that have seen no row of its fold."""
        parts, positions = [], []
        for fold in rows.folds.unique().tolist():
            positions.append(chosen := (rows.folds == fold).nonzero()[:, 0])
            parts.append(self(rows.batch.take(chosen), None if fold == NO_FOLD else fold))
        return ExpertOutputs.join(parts).take(torch.cat(positions).argsort())

    def without(self, folds: Tensor) -> "KernelRidgeExperts":
        """A copy that has not learnt from these folds. It shares all but the weights."""
        weights = {id(ridge.weights): ridge.weights_without(folds) for ridge in self._ridges}
        inverses = {id(ridge.inverse): None for ridge in self._ridges}
        return copy_with(self, inverses | weights)

    def forget_folds(self) -> None:
        for ridge in self._ridges:
            ridge.forget_folds()

    @property
    def _ridges(self) -> list[KernelRidge]:
        return [module for module in self.modules() if isinstance(module, KernelRidge)]

    def _centred_answers(self, targets: Tensor, clean: Tensor) -> Tensor:
        """One-hot less the prior, which is set here; zero where the answer is unknown."""
        known = (targets != UNKNOWN)[..., None]
        answers = nn.functional.one_hot(targets.clamp(min=0), self.shape.answers) * known
        counts = answers[clean].sum(dim=0) + 0.5
        self.prior = counts / counts.sum(dim=-1, keepdim=True)
        return ((answers - self.prior) * known).flatten(1)


class MlpExperts(Head):
    """For each modality a linear layer beside one hidden layer, and the same for all together."""

    def __init__(self, shape: Shape, options: HeadOptions) -> None:
        super().__init__(shape, options)
        self.direct, self.hidden = classifiers(shape), projections(shape, 2 * MLP_HIDDEN)
        self.own = PerModality(LinearClassifier(MLP_HIDDEN, shape) for _ in shape.widths)
        self.joint = LinearClassifier(MLP_HIDDEN, shape)

    def logits(self, batch: Batch) -> Tensor:
        """(rows, modalities + 1, questions, answers), the joint expert's last."""
        direct = self.direct(batch.features)
        own, shared = weighted(self.hidden(batch.features), batch.present).chunk(2, dim=-1)
        joint = blend(direct, batch.present) + self.joint(shared.sum(dim=1).relu())
        return torch.cat([direct + self.own(own.relu().unbind(dim=1)), joint[:, None]], dim=1)

    def forward(self, batch: Batch) -> Output:
        return Output(self.logits(batch)[:, -1].softmax(dim=-1))

    def loss(self, batch: Batch, epoch: int) -> Tensor:
        logits = self.logits(batch)
        own = cross_entropy(logits[:, :-1], batch.targets, batch.present)
        return own + cross_entropy(logits[:, -1], batch.targets)

    def fit(self, trainer: Trainer) -> None:
        self._descend(trainer, self.step)

    def cross_fit(self, trainer: Trainer, folds: Sequence[Tensor]) -> list["MlpExperts"]:
        """The first fold's MLP stops early on that fold, and the others train for as long."""
        sample = trainer.train.sample(VALIDATION_ROWS * len(folds))
        held_out = (sample.take(torch.isin(sample.groups, f).nonzero()[:, 0]) for f in folds)
        experts = [copy.deepcopy(self) for _ in folds]
        plan: list[int] = []
        for expert, groups, rows in zip(experts, folds, held_out, strict=True):
            own = replace(trainer, validation=BatchSource.holding(rows), epochs=[], stops=[])
            own.plan = plan
            expert._descend(own, partial(expert._step_without, groups))
            plan = own.stops
        self.fit(replace(trainer, plan=plan))
        return experts

    def _step_without(self, groups: Tensor, batch: Batch, epoch: int, optimizer: Adam) -> None:
        if len(rows := torch.isin(batch.groups, groups, invert=True).nonzero()[:, 0]):
            self.step(batch.take(rows), epoch, optimizer)

    def _descend(self, trainer: Trainer, step: Callable[[Batch, int, Adam], None]) -> None:
        options = self.options
        if "weight_decay" not in options.model_fields_set:
            decay = MLP_PRIOR_PRECISION / (len(trainer.train) * self.shape.questions)
            options = options.model_copy(update={"weight_decay": decay})
        trainer.descend(self, step, source=trainer.augmented, options=options)
