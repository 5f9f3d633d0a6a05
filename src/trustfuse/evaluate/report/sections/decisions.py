"""What each head accepts, and whether its promises survive damage."""

from trustfuse.core.conditions import CLEAN
from trustfuse.evaluate.report.blocks import (
    Cell,
    Column,
    Number,
    ReportTable,
    Section,
    provenance,
    score_table,
)
from trustfuse.evaluate.report.measures import measure_of
from trustfuse.evaluate.report.results import Result, Study

_METRICS = ("accepted_share", "accepted_error", "coverage", "set_size", "flagged_share")


def section(study: Study, result: Result) -> Section:
    intro = (
        "The promises are for rows like the calibration rows. Damaged and mismatched rows are not "
        "like them, so there a head should flag much and accept little."
    )
    if study.about["multilabel"]:
        intro += " A row counts as wrong if any of its known labels is."
    tables = score_table(
        study, result, "Decisions on clean rows", (Column(CLEAN, m) for m in _METRICS)
    )
    rows: list[list[Cell]] = [
        [c, *(Number(result.stat(study.chosen, c, m), measure_of(m)) for m in _METRICS)]
        for c in result.conditions
    ]
    columns = ["Condition", *(measure_of(metric).title for metric in _METRICS)]
    caption = provenance(study, result, result.conditions)
    tables.append(ReportTable(f"{study.chosen} under each condition", caption, columns, rows))
    for metric in ("accepted_share", "accepted_error"):
        title = f"{measure_of(metric).title} under each condition"
        each = (Column(condition, metric, condition) for condition in result.conditions)
        tables += score_table(study, result, title, each, folded=True)
    return Section("Accept or review", intro, tables=tables)
