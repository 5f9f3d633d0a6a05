"""The experts: kernel ridge regression and, for more rows than a kernel can hold, a network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.heads.trust.damage import Signs
from trustfuse.fuse.heads.trust.features import Space, squared_distances
from trustfuse.fuse.heads.trust.folds import CLEAN, NO_FOLD, FoldedRows
from trustfuse.fuse.heads.trust.kernel_ridge import (
    USUAL,
    KernelRidge,
    PredictiveVariance,
    choose_kernel,
    spread,
)
from trustfuse.fuse.layers import LinearClassifier, PerModality, classifiers, projections
from trustfuse.fuse.linalg import principal_axes
from trustfuse.fuse.maths import blend, cross_entropy, weighted
from trustfuse.fuse.scaling import ColumnScaler, Scaler
from trustfuse.fuse.training.trainer import Trainer

AXES = 96
"""The length of a sketch: the part of a modality that the others try to guess."""
_LANDMARKS = 900
_HIDDEN = 128
_PRIOR_PRECISION = 4.0


class Readings(NamedTuple):
    scores: Tensor
    """(rows, modalities + 1, questions, answers): p - prior by least squares, the joint's last."""
    signs: Tensor
    """(rows, modalities, signs), in the order of `Signs`."""
    sketches: Tensor
    """(rows, modalities, AXES)."""
    guesses: Tensor
    """(rows, modalities, modalities, AXES): each modality's guess at each one's sketch."""

    def take(self, rows: Tensor) -> "Readings":
        return Readings(*(values[rows] for values in self))

    def then(self, *others: "Readings") -> "Readings":
        return Readings(*map(torch.cat, zip(self, *others, strict=True)))


class View(nn.Module):
    """One modality's training rows, and what is fitted on them."""

    support: Tensor
    landmarks: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.space = Space(width)
        self.expert, self.aside, self.surprise = KernelRidge(), KernelRidge(), PredictiveVariance()
        self.register_buffer("support", torch.zeros(0, width, dtype=torch.float16))
        self.register_buffer("landmarks", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("axes", torch.zeros(width, AXES))

    def place(self, features: Tensor, present: Tensor, clean: Tensor, scaler: ColumnScaler) -> None:
        self.space.fit(features[present & clean], scaler)
        points = self.space(features, present)[0]
        self.support = points.half()
        axes, variances = principal_axes(points[present & clean], AXES)
        # Half whitened: the first axes are the easiest to guess, but must not drown the rest.
        self.axes = axes * (variances.sqrt() * variances.sqrt().sum()).clamp(min=1e-12).rsqrt()


class KernelRidgeExperts(nn.Module):
    prior: Tensor
    """(questions, answers)."""
    members: Tensor
    """(modalities, support rows) whether a modality's expert learnt from the row."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.modules_by_modality = nn.ModuleList(View(width) for width in shape.widths)
        self.joint = KernelRidge()
        self.register_buffer("prior", torch.ones(shape.questions, shape.answers))
        self.register_buffer("members", torch.zeros(0, 0, dtype=torch.bool))

    @property
    def views(self) -> list[View]:
        return [view for view in self.modules_by_modality if isinstance(view, View)]

    def fit(self, rows: FoldedRows, scaler: Scaler, joint: bool) -> None:
        batch, clean = rows.batch, rows.damaged == CLEAN
        answers = self._centred_answers(batch.targets, clean)
        # Every view holds the clean rows, which the joint expert reads too, then its own copies.
        held = [clean | (rows.damaged == m) for m in range(len(self.views))]
        sketches = []
        for m, (view, own) in enumerate(zip(self.views, held, strict=True)):
            column = scaler.columns[m]
            assert isinstance(column, ColumnScaler)
            view.place(batch.features[m][own], batch.present[own, m], clean[own], column)
            sketches.append(view.space(batch.features[m], batch.present[:, m])[0] @ view.axes)
        self.members = torch.stack(held) & batch.present.T
        count = int(clean.sum())
        overall = answers.new_zeros(count, count)
        for m, (view, own) in enumerate(zip(self.views, held, strict=True)):
            distances = squared_distances(view.support.float(), view.support.float())
            overall += distances[:count, :count] / len(self.views)
            there, learnt = batch.present[own, m], self.members[m]
            distances, folds = distances[there][:, there], rows.folds[learnt]
            sound = int(clean[learnt].sum())
            kernel = choose_kernel(
                distances[:sound, :sound], answers[learnt][:sound], folds[:sound]
            )
            view.expert.fit(distances, answers[learnt], folds, kernel)
            asides = torch.cat([~clean[:, None], *sketches], dim=1)
            view.aside.fit(distances, asides[learnt], folds, USUAL)
            view.landmarks = marks = spread(sound, _LANDMARKS).to(folds.device)
            view.surprise.fit_rows(distances[marks][:, marks], folds[marks])
            self.members[m] = False
            self.members[m, : len(there)] = there
        count = count if joint else 0
        given = overall[:count, :count], answers[:count], rows.folds[:count]
        self.joint.fit(*given, choose_kernel(*given))

    def forward(self, batch: Batch, without: int | None = None) -> Readings:
        return self._read(self._measure(batch), without)

    def held_out(self, rows: FoldedRows) -> Readings:
        """Each row as read by experts that have seen no row of its fold."""
        measured, parts, places = self._measure(rows.batch), [], []
        for fold in rows.folds.unique().tolist():
            places.append(place := (rows.folds == fold).nonzero()[:, 0])
            own = [tuple(values[place] for values in view) for view in measured]
            parts.append(self._read(own, None if fold == NO_FOLD else fold))
        return Readings.then(*parts).take(torch.cat(places).argsort())

    def forget_folds(self) -> None:
        for module in self.modules():
            if isinstance(module, KernelRidge):
                module.forget_folds()

    def _measure(self, batch: Batch) -> list[tuple[Tensor, ...]]:
        """For each modality: distances to its support, lengths, sizes, static and sketches."""
        measured: list[tuple[Tensor, ...]] = []
        for m, view in enumerate(self.views):
            points, lengths, sizes = view.space(batch.features[m], batch.present[:, m])
            distances = squared_distances(points, view.support.float())
            static = view.space.static(batch.features[m], view.space.zero)
            measured.append((distances, lengths, sizes, static, points @ view.axes))
        return measured

    def _read(self, measured: Sequence[tuple[Tensor, ...]], without: int | None) -> Readings:
        scores, signs, guesses = [], [], []
        for view, members, (distances, lengths, sizes, static, _) in zip(
            self.views, self.members, measured, strict=True
        ):
            members = members[: distances.shape[1]]
            distances = distances if members.all() else distances[:, members]
            scores.append(view.expert(distances, without))
            aside = view.aside(distances, without)
            surprise = view.surprise.log_odds(distances[:, view.landmarks], without)
            signs.append(
                torch.stack(Signs(aside[:, 0], surprise, lengths.log(), sizes.log(), static))
            )
            guesses.append(aside[:, 1:].unflatten(1, (len(self.views), AXES)))
        count = len(self.joint.weights)
        overall = torch.stack([distances[:, :count] for distances, *_ in measured]).mean(dim=0)
        scores.append(self.joint(overall, without))
        return Readings(
            torch.stack(scores, dim=1).unflatten(2, self.prior.shape),
            torch.stack(signs).permute(2, 0, 1),
            torch.stack([sketches for *_, sketches in measured], dim=1),
            torch.stack(guesses, dim=1),
        )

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
        self.direct, self.hidden = classifiers(shape), projections(shape, 2 * _HIDDEN)
        self.own = PerModality(LinearClassifier(_HIDDEN, shape) for _ in shape.widths)
        self.joint = LinearClassifier(_HIDDEN, shape)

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
        options = self.options
        if "weight_decay" not in options.model_fields_set:
            decay = _PRIOR_PRECISION / (len(trainer.train) * self.shape.questions)
            options = options.model_copy(update={"weight_decay": decay})
        trainer.descend(self, source=trainer.augmented, options=options)
