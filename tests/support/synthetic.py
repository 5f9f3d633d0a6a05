"""Small synthetic tasks, as the latents that heads train on."""

from dataclasses import replace

import numpy as np

from trustfuse.audit.layout import Layout
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import DamagedCopies, Examples, Latents, TrainingData
from trustfuse.core.rows import Task
from trustfuse.extract.encoders.numeric import NumericNetwork

NAMES = ("image", "text", "audio", "depth", "video", "sensor")


def examples(task, values, targets, first_id=0):
    """Rows with every modality present, each in a group of its own."""
    numbers = first_id + np.arange(len(targets))
    latents = Latents(
        {name: matrix.astype(np.float32) for name, matrix in values.items()},
        {name: np.ones(len(targets), bool) for name in values},
    )
    return Examples(task, latents, targets, numbers.astype(str), numbers)


def tabular(targets, **frames):
    """Rows with a numeric modality for each data frame, and their layouts."""
    encode = NumericNetwork(buckets=256).encode
    values = {name: encode(list(f.itertuples(index=False))) for name, f in frames.items()}
    task = Task(tuple(f"class {k}" for k in range(targets.max() + 1)))
    layouts = {name: Layout("numeric", tuple(map(str, f.columns))) for name, f in frames.items()}
    return examples(task, values, targets), layouts


def blobs(rows=240, classes=3, widths=(12, 8), *, multilabel=False, noise=0.7, seed=0, draw=0):
    """Each modality is its own linear view of the labels and of a hidden trait, plus noise.

    `seed` fixes the task and `draw` the rows, so another `draw` gives test rows. `widths` is a
    sequence, or a mapping by modality.
    """
    if not isinstance(widths, dict):
        widths = dict(zip(NAMES, widths, strict=False))
    world, rng = np.random.default_rng(seed), np.random.default_rng([seed, draw + 1])
    if multilabel:
        targets = codes = (rng.random((rows, classes)) < 0.4).astype(np.int8)
    else:
        targets = rng.permutation(np.arange(rows) % classes)
        codes = np.eye(classes)[targets]
    causes = np.hstack([codes, 0.4 * rng.normal(size=(rows, 2))])
    values = {
        name: causes @ world.normal(size=(classes + 2, width))
        + noise * rng.normal(size=(rows, width))
        for name, width in widths.items()
    }
    task = Task(tuple(f"class {k}" for k in range(classes)), multilabel)
    return examples(task, values, targets, first_id=draw * 10**7)


def training_data(rows=240, *, held_out=None, damaged=False, **task):
    """Splits of `blobs(**task)`. Test rows are `blobs(**task)` itself.

    With `damaged`, each modality also has noisy copies, as `<modality>:gaussian:2`.
    """
    sizes = (rows, held_out or rows // 2, held_out or rows // 2)
    train, validation, calibration = (
        blobs(size, draw=draw, **task) for draw, size in enumerate(sizes, start=1)
    )
    copies = {
        Condition(name, "gaussian", 2.0): DamagedCopies(noisy(train, name), noisy(validation, name))
        for name in (train.latents.values if damaged else ())
    }
    return TrainingData(train, validation, calibration, copies)


def with_values(rows, modality, values):
    values = {**rows.latents.values, modality: values.astype(np.float32)}
    return replace(rows, latents=replace(rows.latents, values=values))


def noisy(rows, modality, deviation=4.0):
    clean = rows.latents.values[modality]
    noise = np.random.default_rng(len(rows)).normal(scale=deviation, size=clean.shape)
    return with_values(rows, modality, clean + noise)


def shuffled(rows, modality):
    """Each row gets that modality of the row before it."""
    return with_values(rows, modality, np.roll(rows.latents.values[modality], 1, axis=0))


def without(rows, modality, where=True, fill=np.nan):
    """The modality is absent `where` says, and its values there are `fill`."""
    where = np.broadcast_to(where, len(rows))
    rows = with_values(
        rows, modality, np.where(where[:, None], fill, rows.latents.values[modality])
    )
    present = {**rows.latents.present, modality: rows.latents.present[modality] & ~where}
    return replace(rows, latents=replace(rows.latents, present=present))


class Lazy:
    """A matrix that can only be read by row numbers, as the store's views are."""

    def __init__(self, values):
        self._values, self.shape, self.largest_read = values, values.shape, 0

    def __getitem__(self, rows):
        assert rows.dtype.kind == "i"
        self.largest_read = max(self.largest_read, len(rows))
        return self._values[rows]


def lazy(rows):
    values = {name: Lazy(matrix) for name, matrix in rows.latents.values.items()}
    return replace(rows, latents=replace(rows.latents, values=values))


def each_split(data, change):
    """`data` with `change` applied to its train, validation and calibration rows."""
    splits = ("train", "validation", "calibration")
    return replace(data, **{split: change(getattr(data, split)) for split in splits})
