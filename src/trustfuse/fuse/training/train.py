"""From a run in `params.yaml` to trained models."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.core.latents import TrainingData
from trustfuse.core.predictions import labelled
from trustfuse.core.project import REFERENCES
from trustfuse.core.rows import Task
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.decisions.layer import Calibration, DecisionLayer
from trustfuse.fuse.decisions.ood import OodScorer
from trustfuse.fuse.decisions.settings import DecisionSettings
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.heads.registry import HEAD_KEY, HEADS, head_name
from trustfuse.fuse.model import Model
from trustfuse.fuse.training.class_weights import weighted_data
from trustfuse.fuse.training.search import Fit, OptionSearch
from trustfuse.fuse.training.settings import TrainSettings

RawOptions = Mapping[str, Any] | None


def check_method(
    run_name: str,
    raw_options: RawOptions,
    task: Task | None = None,
    modality_count: int | None = None,
) -> tuple[type[Head], HeadOptions]:
    """The run's head and options. Refuses bad options, and a task that the head cannot do."""
    key, name = f"methods.{run_name}", head_name(run_name, raw_options)
    try:
        head_type = HEADS.load(name)
    except UserError as error:
        raise UserError(f"params.yaml: {key}: {error}") from error
    own = {option: value for option, value in (raw_options or {}).items() if option != HEAD_KEY}
    options = head_type.Options.parse(own, key)
    refusal = f"params.yaml: {key}: '{name}' {{}}. Remove this method or choose another head."
    if task is not None and task.multilabel and not head_type.multilabel:
        raise UserError(refusal.format("cannot do a multi-label task"))
    if modality_count is not None:
        count = 1 if run_name == REFERENCES else modality_count
        fewest, most = head_type.modality_range
        if count < fewest:
            raise UserError(refusal.format(f"needs at least {fewest} modalities, not {count}"))
        if most is not None and count > most:
            raise UserError(refusal.format(f"takes at most {most} modalities, not {count}"))
    return head_type, options


def train_method(
    run_name: str, raw_options: RawOptions, data: TrainingData, settings: TrainSettings
) -> list[Model]:
    """One model a seed or, for the references, one a modality and seed."""
    task, widths = data.train.task, data.train.latents.widths
    head_type, options = check_method(run_name, raw_options, task, len(widths))
    for split, examples in (("train", data.train), ("validation", data.validation)):
        if not labelled(examples.targets).any():
            raise UserError(f"The {split} split has no labelled row. Add rows or change the split.")
    if run_name == REFERENCES:
        widths_by_model = {f"{REFERENCES}-{name}": {name: width} for name, width in widths.items()}
    else:
        widths_by_model = {run_name: widths}
    weighted = weighted_data(data, settings.class_weights) if settings.class_weights else data
    decision_settings = DecisionSettings(
        **settings.model_dump(include=set(DecisionSettings.model_fields))
    )
    models: list[Model] = []
    for name, own in widths_by_model.items():
        shape = Shape(task, tuple(own), tuple(own.values()))
        fits, search = OptionSearch(head_type, shape, weighted, settings).run(options)
        layer = DecisionLayer(
            OodScorer(shape).fit(data.train.latents), Calibration(settings=decision_settings)
        )
        for fit in fits:
            if not math.isfinite(fit.validation.nll):
                raise UserError(
                    f"Training '{name}' diverged. Lower methods.{run_name}.learning_rate."
                )
            record = {"head": head_name(run_name, raw_options), **_record(fit), "search": search}
            head, scaler = fit.head.cpu(), fit.trainer.scaler.cpu()
            model = Model(name, fit.trainer.seed, head, scaler, record, layer)
            if fit is fits[0] or not _same_weights(head, models[-1].head):
                decisions = layer.calibrated(model.predict, data)
            models.append(replace(model, decisions=decisions))
    return models


def _same_weights(one: Head, other: Head) -> bool:
    """Seeds that leave a head as it is need no thresholds of their own."""
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(first.equal(second) for first, second in pairs)


def _record(fit: Fit) -> dict[str, Any]:
    return {
        "options": fit.head.options.model_dump(mode="json"),
        "metric": fit.trainer.metric,
        **fit.summary(),
        "parameters": fit.head.size(),
        "trained_with_absences": fit.head.trains_with_absences,
        "seen_conditions": [str(condition) for condition in fit.trainer.damaged],
        "notes": list(fit.head.notes),
    }
