"""`encoders`: how well `trust` does with other encoders, on a sample outside the test split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from rich.filesize import decimal

from trustfuse.core.errors import UserError
from trustfuse.core.predictions import labelled
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.core.rows import FITTING_SPLITS
from trustfuse.core.sampling import capped_rows
from trustfuse.core.wording import aligned
from trustfuse.extract.extraction import time_to_encode
from trustfuse.extract.presets import PRESETS, preset_checkpoints
from trustfuse.extract.selection import ExtractSettings, choose_encoders, require_modality
from trustfuse.fuse.heads.registry import DEFAULT_HEAD
from trustfuse.fuse.held_out import HeldOutScores
from trustfuse.fuse.metrics import METRICS
from trustfuse.fuse.model_selection import paired_difference
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.pipeline.inputs import require_prepared
from trustfuse.pipeline.scaffold import from_project, with_checkpoints
from trustfuse.pipeline.stages.extract import ExtractStage
from trustfuse.store.rows_file import RowsFile

Checkpoints = Mapping[str, str]
"""By modality."""


class _Trial(NamedTuple):
    scores: HeldOutScores
    seconds_a_row: float
    weight_bytes: int
    bytes_a_row: int


def compare_encoders(project: Project, given: Sequence[Checkpoints], limit: int) -> str:
    """Each of `given`, or else each preset, replaces some of the project's encoders."""
    settings = ExtractSettings.parse(project.params.extract, "extract")
    prepared = require_prepared(project)
    modalities = prepared.rows.modalities
    specs = choose_encoders(settings, modalities, project.root)
    now = {name: spec.encoder.checkpoint for name, spec in specs.items()}
    candidates: dict[str, Checkpoints] = {}
    for checkpoints in given:
        ((modality, checkpoint),) = checkpoints.items()
        require_modality(modality, modalities, "--try")
        candidates[f"{modality}={checkpoint}"] = {modality: from_project(checkpoint, project.root)}
    for name in () if given else PRESETS:
        # A user's own encoder may not be able to load a preset's checkpoint.
        each = preset_checkpoints(name, modalities).items()
        changed = {m: new for m, new in each if new != now[m] and "." not in specs[m].type}
        if changed and changed not in candidates.values():
            candidates[name] = changed
    if not candidates:
        raise UserError("No modality here has a pretrained encoder, so there is none to choose.")

    trials = _Trials(project, settings, _sample(prepared, limit))
    current, found, failed = trials.run({}), {}, []
    for name, checkpoints in candidates.items():
        try:
            found[name] = trials.run(checkpoints)
        except UserError as error:
            failed.append(f"{name} could not be tried. {error}")
    if not found:
        raise UserError("\n".join(failed))
    return "\n".join([*_summary(current, found, candidates, trials.train.metric), *failed])


def _sample(prepared: RowsFile, limit: int) -> RowsFile:
    rows = prepared.rows
    usable = np.flatnonzero(np.isin(rows.splits, FITTING_SPLITS) & labelled(rows.targets))
    sample = rows.take(usable[capped_rows(rows.ids[usable], limit, seed=0)])
    return RowsFile(sample, {}, {"unreadable": []})


@dataclass
class _Trials:
    project: Project
    settings: ExtractSettings
    sample: RowsFile
    _costs: dict[tuple[str, str], tuple[float, int]] = field(default_factory=dict)

    @property
    def train(self) -> TrainSettings:
        given = {"seeds": [0], "validation": "cross-validation"}
        return TrainSettings.parse({**self.project.params.train, **given}, "train")

    def run(self, checkpoints: Checkpoints) -> _Trial:
        encoders = with_checkpoints(self.settings.encoders, checkpoints)
        settings = self.settings.model_copy(update={"encoders": encoders, "damage": ()})
        stage = ExtractStage.planned(self.project, settings, self.sample, {})
        extraction = stage.extraction()
        extraction.fill_pool()
        index = stage.plan.indexes(extraction.pool.catalogue())[TRAINING_INDEX]
        (model,) = train_method(DEFAULT_HEAD, None, index.training_data(), self.train)
        assert model.held_out is not None
        seconds, weights = 0.0, {}
        for request in stage.plan.requests:
            if pin := stage.plan.specs[name := request.modality].pin:
                if (key := (name, pin.digest)) not in self._costs:
                    folder = pin.fetch(self.project.root, extraction.digester)
                    items = extraction.locate({request: request.inputs}).items[name]
                    size = sum((folder / file).stat().st_size for file in pin.files(folder))
                    self._costs[key] = time_to_encode(extraction.worker(name), items)[0], size
                seconds += self._costs[key][0]
                weights[pin.digest] = self._costs[key][1]
        rows = len(self.sample.rows)
        return _Trial(
            model.held_out, seconds / rows, sum(weights.values()), 4 * sum(model.widths.values())
        )


def _summary(
    current: _Trial, found: Mapping[str, _Trial], candidates: Mapping[str, Checkpoints], metric: str
) -> list[str]:
    leads = {name: paired_difference(t.scores, current.scores, metric) for name, t in found.items()}
    table = [("Encoders", metric, "Difference", "Encoding a row", "Weights", "Cache a row")]
    for name, trial in {"params.yaml": current, **found}.items():
        scores, lead = trial.scores.weighted(), leads.get(name)
        table.append(
            (
                name,
                f"{100 * METRICS[metric](scores.probs, scores.targets):.1f}",
                f"{100 * lead.value:+.1f} ± {100 * lead.margin:.1f}" if lead else "",
                f"{1000 * trial.seconds_a_row:,.0f} ms",
                decimal(trial.weight_bytes),
                decimal(trial.bytes_a_row),
            )
        )
    lines = [
        f"Out of fold on {len(current.scores.targets):,} rows, with paired 95% intervals:",
        *aligned(table),
    ]
    clear = {name: lead.value for name, lead in leads.items() if lead and lead.value > lead.margin}
    if not clear:
        lines.append("None is clearly better than the encoders in params.yaml.")
    best = max(clear, key=clear.__getitem__, default=None)
    for name in [best] if best else found:
        verdict = f"{name} is clearly better. To use it" if best else f"To use {name} all the same"
        lines.append(f"{verdict}, set under extract.encoders:")
        lines += [f"    {m}: {checkpoint}" for m, checkpoint in candidates[name].items()]
    return lines
