"""The kernel ridge experts: one for each modality, and one for all together."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.heads.trust.constants import (
    AUXILIARY_FEATURES,
    AUXILIARY_GAMMA,
    AUXILIARY_RIDGE,
    COPY_RIDGE,
    DISTANCE_AXES,
    FOURIER_FEATURES,
    FOURIER_FEATURES_PER_ROW,
    PCA_COMPONENTS,
)
from trustfuse.fuse.heads.trust.damage import DamageFeatures
from trustfuse.fuse.heads.trust.feature_map import FeatureMap
from trustfuse.fuse.heads.trust.folds import CLEAN, NO_FOLD, FoldedRows
from trustfuse.fuse.heads.trust.kernel_ridge import (
    Kernel,
    KernelRidge,
    Points,
    PredictiveVariance,
    choose_kernel,
    lower_products,
    squared_distances,
)
from trustfuse.fuse.heads.trust.pca_distance import PcaDistance
from trustfuse.fuse.linalg import principal_axes
from trustfuse.fuse.scaling import ColumnScaler, Scaler
from trustfuse.fuse.training.folds import FOLDS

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


class _ModalityOutputs(NamedTuple):
    scores: Tensor
    damage_features: Tensor
    projections: Tensor
    predicted_projections: Tensor


class ModalityExpert(nn.Module):
    """Two kernel regressions on one modality, and its distances from the clean rows.

    `classifier` predicts the answers. `auxiliary` predicts whether a row is a damaged copy (the
    damage probe), and every modality's PCA projection.
    """

    support: Tensor
    landmarks: Tensor
    """The rows that a model of format 1 stores, and those of its `variance`. Otherwise empty."""
    axes: Tensor
    subspace: Tensor
    frequencies: Tensor
    """These two give the `Points.angles`."""

    def __init__(self, shape: Shape, modality: int) -> None:
        super().__init__()
        width, self.usual_width = shape.widths[modality], shape.usual_widths[modality]
        self.statistics_width = shape.layout(modality).statistics
        self.feature_map = FeatureMap(shape, modality)
        # A few rows with a dead channel would get an axis of their own, and then look usual.
        axes = 0 if shape.layout(modality).kind == "series" else DISTANCE_AXES
        is_table = not shape.is_embedding(modality)
        self.usual, self.layers = PcaDistance(is_table, axes), PcaDistance(is_table)
        self.statistics = PcaDistance(mahalanobis=True)
        self.classifier, self.auxiliary = KernelRidge(), KernelRidge()
        self.variance = PredictiveVariance()
        self.register_buffer("support", torch.zeros(0, width, dtype=torch.float16))
        self.register_buffer("landmarks", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("axes", torch.zeros(width, PCA_COMPONENTS))
        self.register_buffer("subspace", torch.zeros(width, 0))
        self.register_buffer("frequencies", torch.zeros(0, 0, dtype=torch.float16))

    def fit_unlabelled(
        self, features: Tensor, present: Tensor, folds: Tensor, scaler: ColumnScaler
    ) -> dict[int, Sequence[nn.Module]]:
        """From the clean rows. Returns, by the id of each part, that part without each fold."""
        self.feature_map.fit(features[present], scaler)
        values = self.feature_map(features, present)[0]
        axes, variances = principal_axes(values[present], PCA_COMPONENTS)
        self.subspace = axes[:, variances > 0]
        count = min(FOURIER_FEATURES, FOURIER_FEATURES_PER_ROW * len(values))
        self.frequencies = torch.randn(self.subspace.shape[1], count, device=axes.device).half()
        # Half whitened: the first axes are the easiest to predict, but must not outweigh the rest.
        self.axes = axes * (variances.sqrt() * variances.sqrt().sum()).clamp(min=1e-12).rsqrt()
        parts = self._distances(features[present], values[present])
        return {id(distance): distance.fit(own, folds[present]) for distance, own in parts}

    def _distances(self, features: Tensor, values: Tensor) -> list[tuple[PcaDistance, Tensor]]:
        """Each with the columns that it reads. `values` are the features as points."""
        extra, count = features[:, self.usual_width :], self.statistics_width
        if self.feature_map.takes_roots:
            extra = (extra - self.feature_map.zero[self.usual_width :]).clamp_(min=0).sqrt_()
        return [
            (self.usual, values[:, : self.usual_width]),
            (self.layers, extra[:, count:]),
            (self.statistics, extra[:, :count]),
        ]

    def points(self, values: Tensor) -> Points:
        inside = values @ self.subspace
        angles, square = inside @ self.frequencies.float(), inside.square().sum(1, keepdim=True)
        return Points(values, angles, square, squared_distances(values, self.support.float()))

    def forward(self, features: Tensor, present: Tensor) -> tuple[Points, _ModalityOutputs]:
        distinct, positions = _distinct_rows(features, present)
        features = features[distinct]
        values, radii, norms = self.feature_map(features, present[distinct])
        points = self.points(values)
        auxiliary = self.auxiliary(points)
        usual, layers, statistics = (each(own) for each, own in self._distances(features, values))
        damage_features = DamageFeatures(
            probe=auxiliary[:, 0],
            residual=usual + self.variance(points.distances[:, self.landmarks]),
            radius=radii.log(),
            norm=norms.log(),
            white_noise=self.feature_map.white_noise(features, self.feature_map.zero),
            layers=layers,
            statistics=statistics,
        )
        outputs = (
            self.classifier(points),
            torch.stack(damage_features, dim=1),
            values @ self.axes,
            auxiliary[:, 1:].unflatten(1, (-1, PCA_COMPONENTS)),
        )
        return points.take(positions), _ModalityOutputs(*(each[positions] for each in outputs))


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

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.by_modality = nn.ModuleList(ModalityExpert(shape, m) for m in range(len(shape.widths)))
        self.joint = KernelRidge()
        self.register_buffer("prior", torch.ones(shape.questions, shape.answers))

    @property
    def experts(self) -> list[ModalityExpert]:
        return [expert for expert in self.by_modality if isinstance(expert, ModalityExpert)]

    def fit(self, rows: FoldedRows, scaler: Scaler, joint: bool) -> list["KernelRidgeExperts"]:
        """Returns, for each fold, experts that have not learnt from it. They share the rest."""
        batch, is_clean = rows.batch, rows.damaged == CLEAN
        answers, clean = self._centred_answers(batch.targets, is_clean), rows.take(is_clean)
        by_fold: dict[int, Sequence[nn.Module]] = {}
        values = []
        for m, (expert, column) in enumerate(zip(self.experts, scaler.columns, strict=True)):
            assert isinstance(column, ColumnScaler)
            given = clean.batch.features[m], clean.batch.present[:, m], clean.folds, column
            by_fold |= expert.fit_unlabelled(*given)
            values.append(expert.feature_map(batch.features[m], batch.present[:, m])[0])
        projected = [own @ expert.axes for own, expert in zip(values, self.experts, strict=True)]
        auxiliary_targets = torch.cat([~is_clean[:, None], *projected], dim=1)
        auxiliary_kernel = Kernel(AUXILIARY_GAMMA, AUXILIARY_RIDGE)
        for m, expert in enumerate(self.experts):
            # An expert learns from the clean rows, and from the copies in which its input differs.
            used = (is_clean | (rows.damaged == m)) & batch.present[:, m]
            kernel = choose_kernel(*(v[used & is_clean] for v in (values[m], answers, rows.folds)))
            kernel = kernel._replace(
                ridge=kernel.ridge * torch.where(is_clean[used], 1, COPY_RIDGE)
            )
            points, folds = expert.points(values[m][used]), rows.folds[used]
            products = lower_products(points.values)
            fewer = points._replace(angles=points.angles[:, :AUXILIARY_FEATURES])
            by_fold[id(expert.classifier)] = expert.classifier.fit(
                points, products, answers[used], folds, kernel
            )
            by_fold[id(expert.auxiliary)] = expert.auxiliary.fit(
                fewer, products, auxiliary_targets[used], folds, auxiliary_kernel
            )
        used = is_clean & joint
        points = Points.joined([e.points(values[m][used]) for m, e in enumerate(self.experts)])
        labels = answers[used], rows.folds[used]
        kernel = choose_kernel(points.values, *labels)
        by_fold[id(self.joint)] = self.joint.fit(
            points, lower_products(points.values), *labels, kernel
        )
        return [
            copy_with(self, {key: parts[fold] for key, parts in by_fold.items()})
            for fold in range(FOLDS)
        ]

    def forward(self, batch: Batch) -> ExpertOutputs:
        each = (e(batch.features[m], batch.present[:, m]) for m, e in enumerate(self.experts))
        points, own = zip(*each, strict=True)
        shared = len(self.joint.weights)
        joint = self.joint(
            Points.joined([p._replace(distances=p.distances[:, :shared]) for p in points])
        )
        scores, damage, *others = (torch.stack(parts, dim=1) for parts in zip(*own, strict=True))
        scores = torch.cat([scores, joint[:, None]], dim=1).unflatten(2, self.prior.shape)
        return ExpertOutputs(scores, damage, *others)

    def out_of_fold(
        self, rows: FoldedRows, by_fold: Sequence["KernelRidgeExperts"]
    ) -> ExpertOutputs:
        """Each row's outputs from experts that have seen no row of its fold."""
        parts, positions = [], []
        for fold in rows.folds.unique().tolist():
            positions.append(chosen := (rows.folds == fold).nonzero()[:, 0])
            parts.append((self if fold == NO_FOLD else by_fold[fold])(rows.batch.take(chosen)))
        return ExpertOutputs.join(parts).take(torch.cat(positions).argsort())

    def _centred_answers(self, targets: Tensor, clean: Tensor) -> Tensor:
        """One-hot less the prior, which is set here; zero where the answer is unknown."""
        known = (targets != UNKNOWN)[..., None]
        answers = nn.functional.one_hot(targets.clamp(min=0), self.shape.answers) * known
        counts = answers[clean].sum(dim=0) + 0.5
        self.prior = counts / counts.sum(dim=-1, keepdim=True)
        return ((answers - self.prior) * known).flatten(1)
