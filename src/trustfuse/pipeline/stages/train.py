"""The `train` stage: one method, on every seed."""

from statistics import fmean

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.project import REFERENCES, TRAINING_INDEX, Project
from trustfuse.fuse.decisions.wording import breakdown_table, promise
from trustfuse.fuse.heads.registry import head_name
from trustfuse.fuse.held_out import write_held_out
from trustfuse.fuse.saved import save_models
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method
from trustfuse.inference.input_settings import own_head_code
from trustfuse.pipeline.inputs import input_settings, require_prepared
from trustfuse.store.index import Index


def train(project: Project, method: str) -> str:
    runs = {REFERENCES: None, **project.params.methods}
    if method not in runs:
        raise UserError(f"params.yaml has no method '{method}'. {suggestion(method, runs)}")
    settings = TrainSettings.parse(project.params.train, "train")
    index = Index.open(project, TRAINING_INDEX)
    prepared = require_prepared(project).attributes
    head_code = own_head_code(head_name(method, runs[method]), project.root)
    inputs = input_settings(project, index.rows.modalities, prepared)
    inputs = inputs.model_copy(update={"head_code": head_code})
    # Rows that an earlier version prepared do not say whether they have times.
    timed = prepared.get("timed", bool(project.params.data.get("time")))
    models = train_method(method, runs[method], index.training_data(), settings, timed=timed)
    folder = project.method_folder(method)
    save_models(folder, models, index.encoders, inputs.dump())
    write_held_out(folder, {model.name: model.held_out for model in models if model.held_out})
    scores: dict[str, list[float]] = {}
    for model in models:
        scores.setdefault(model.name, []).append(model.record["validation"][settings.metric])
    kind = "out-of-fold" if models[0].cross_validated else "validation"
    lines = [
        f"{name}: {kind} {settings.metric} {fmean(values):.3f}"
        for name, values in scores.items()
        if None not in values
    ]
    lines += models[0].record["notes"]
    if method != REFERENCES:
        lines.append(promise(models[0].decisions, (True,) * len(models[0].widths)))
        lines += breakdown_table(models[0].decisions.calibration.held_out)
    return "\n".join(lines)
