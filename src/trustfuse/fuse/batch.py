"""What a head is built for, what it reads and what it returns.

Every task is a number of questions with one answer each: a single-label task is one question whose
answers are the classes, and a multi-label task is a no-or-yes question for each label. Logits,
evidence and probabilities all end in (questions, answers), so one formula serves both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from trustfuse.core.latents import FeatureLayout
from trustfuse.core.rows import Task


@dataclass(frozen=True)
class Shape:
    task: Task
    modalities: tuple[str, ...]
    widths: tuple[int, ...]
    """Of `Batch.features`."""
    layouts: Mapping[str, FeatureLayout] = field(default_factory=dict)
    reads_extra: bool = False
    """Whether `Batch.features` ends in an embedding's extra features, and `Batch.raw` is filled."""

    @classmethod
    def of(
        cls,
        task: Task,
        stored_widths: Mapping[str, int],
        layouts: Mapping[str, FeatureLayout],
        reads_extra: bool = False,
    ) -> "Shape":
        own = {name: layouts.get(name, FeatureLayout()) for name in stored_widths}
        widths = [width - own[name].unread(reads_extra) for name, width in stored_widths.items()]
        return cls(task, tuple(own), tuple(widths), own, reads_extra)

    def layout(self, modality: int) -> FeatureLayout:
        return self.layouts.get(self.modalities[modality], FeatureLayout())

    def is_embedding(self, modality: int) -> bool:
        return self.layout(modality).is_embedding(self.usual_widths[modality])

    @property
    def stored_widths(self) -> dict[str, int]:
        widths = (w + self.layout(m).unread(self.reads_extra) for m, w in enumerate(self.widths))
        return dict(zip(self.modalities, widths, strict=True))

    @property
    def usual_widths(self) -> list[int]:
        """Without the extra features."""
        return [w - self.layout(m).extra for m, w in enumerate(self.stored_widths.values())]

    @property
    def questions(self) -> int:
        return len(self.task.classes) if self.task.multilabel else 1

    @property
    def answers(self) -> int:
        return 2 if self.task.multilabel else len(self.task.classes)

    @property
    def linear_weights(self) -> int:
        return sum(self.widths) * self.questions * self.answers

    @property
    def is_large(self) -> bool:
        """Whether a linear layer's product outweighs the cost of calling it."""
        return self.linear_weights > 50_000

    def by_class(self, values: Tensor) -> Tensor:
        """(..., questions, answers) as (..., classes): for a label, the value of its "yes"."""
        return values[..., 1] if self.task.multilabel else values[..., 0, :]


@dataclass(frozen=True, eq=False)
class Batch:
    features: tuple[Tensor, ...]
    """For each modality, (rows, width), scaled and finite; zeros where it is absent."""
    present: Tensor
    """(rows, modalities) booleans."""
    targets: Tensor
    """(rows, questions) answer numbers, or `UNKNOWN`, as all are at inference."""
    rows: Tensor
    """(rows,) positions in the source, the same in every epoch."""
    groups: Tensor
    """(rows,) shared by rows that must stay in one fold, such as a row and its damaged copies."""
    raw: tuple[Tensor, ...] = ()
    """For a head with `reads_extra`, the stored values of each modality that is no embedding, with
    NaN for a blank. An embedding's have no columns."""

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        return cls(
            tuple(map(torch.cat, zip(*(batch.features for batch in batches), strict=True))),
            torch.cat([batch.present for batch in batches]),
            torch.cat([batch.targets for batch in batches]),
            torch.cat([batch.rows for batch in batches]),
            torch.cat([batch.groups for batch in batches]),
            tuple(map(torch.cat, zip(*(batch.raw for batch in batches), strict=True))),
        )

    @property
    def joined(self) -> Tensor:
        """(rows, all widths)."""
        return torch.cat(self.features, dim=1)

    @property
    def equal_shares(self) -> Tensor:
        """(rows, modalities) weights of a plain mean over what is present."""
        return self.present / self.present.sum(dim=1, keepdim=True).clamp(min=1)

    def take(self, rows: Tensor) -> "Batch":
        return Batch(
            tuple(features.index_select(0, rows) for features in self.features),
            self.present.index_select(0, rows),
            self.targets.index_select(0, rows),
            self.rows.index_select(0, rows),
            self.groups.index_select(0, rows),
            tuple(values.index_select(0, rows) for values in self.raw),
        )

    def keeping(self, kept: Tensor) -> "Batch":
        """The same rows, with a modality absent wherever (rows, modalities) `kept` is false."""
        present = self.present & kept
        features = (values * present[:, [m]] for m, values in enumerate(self.features))
        return replace(self, features=tuple(features), present=present)


@dataclass(frozen=True, eq=False)
class Output:
    probs: Tensor
    """(rows, questions, answers)."""
    trust: Tensor | None = None
    """(rows, modalities) shares in the decision; by default equal among those present."""
    risk: Tensor | None = None
    """(rows,) higher is less reliable; by default the entropy of `probs`."""
    mismatch: Tensor | None = None
    """(rows,) higher if the inputs do not belong together; by default `risk`."""
    details: Mapping[str, Tensor] = field(default_factory=dict)
    """Further outputs, each (rows, ...)."""
    by_modality: Mapping[str, Tensor] = field(default_factory=dict)
    """Outputs of shape (rows, modalities, ...), reported as `<name>:<modality>`.

    In both mappings, an output that ends in (questions, answers) is reported by class.
    """
