"""Running one protocol on a bench, and recording what it found."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from trustfuse.evaluate.bench import Bench, NotApplicableError
from trustfuse.evaluate.findings import Findings
from trustfuse.evaluate.protocol import Protocol
from trustfuse.fuse.model import Model

_LIBRARIES = ("trustfuse", "torch", "numpy")


def by_modality(references: Sequence[Model]) -> dict[str, list[Model]]:
    grouped: dict[str, list[Model]] = {}
    for model in references:
        grouped.setdefault(next(iter(model.widths)), []).append(model)
    return grouped


def record(protocol: Protocol, bench: Bench, folder: Path, provenance: dict[str, Any]) -> Findings:
    """Run the protocol and write its findings, with all that the report needs to explain them."""
    findings = Findings(folder)
    try:
        protocol.run(bench, findings)
    except NotApplicableError as reason:
        findings = Findings(folder, notes=[f"This protocol does not apply. {reason}"])
    task = bench.all_validation.task
    context = {
        **provenance,
        "options": protocol.model_dump(mode="json"),
        "versions": {name: version(name) for name in _LIBRARIES},
        "classes": task.classes,
        "multilabel": task.multilabel,
        "modalities": dict(bench.modalities),
        "metric": bench.metric,
        "methods": _methods(bench),
    }
    findings.write(context, heads={model.name for model in bench.heads})
    return findings


def _methods(bench: Bench) -> dict[str, dict[str, Any]]:
    alone = {models[0].name: modality for modality, models in bench.references.items()}
    methods: dict[str, dict[str, Any]] = {}
    for model in bench.models:
        shared = ("head", "parameters", "trained_with_absences", "seen_conditions", "notes")
        method = methods.setdefault(model.name, {key: model.record[key] for key in shared})
        method["alone"] = alone.get(model.name)
        method.setdefault("seeds", []).append(model.seed)
        method.setdefault("validation", []).append(model.record["validation"][bench.metric])
    return methods
