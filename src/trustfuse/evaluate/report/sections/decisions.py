"""What each head accepts, and whether its promises survive damage."""

from collections.abc import Iterator, Mapping
from typing import Any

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
from trustfuse.evaluate.report.measures import COUNT, SHARE, measure_of
from trustfuse.evaluate.report.results import Result, Stat, Study

_METRICS = ("accepted_share", "accepted_error", "coverage", "set_size", "flagged_share")
_MOST_LINES_UNFOLDED = 30


def section(study: Study, result: Result) -> Section:
    intro = (
        "The promises are for rows like the training rows. Damaged and mismatched rows are not "
        "like them, so there a head should flag much and accept little. Each row is decided "
        "by itself here; predicting may withhold more, where a whole batch has shifted."
    )
    if study.about["multilabel"]:
        intro += " A row counts as wrong if any of its known labels is."
    tables = score_table(
        study, result, "Decisions on clean rows", (Column(CLEAN, m) for m in _METRICS)
    )
    tables += _breakdowns(study, result)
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


def _breakdowns(study: Study, result: Result) -> Iterator[ReportTable]:
    """For each class and each slice, since a pooled error can hide a rare one."""
    seed = study.about["methods"][study.chosen]["seeds"][0]
    rates = {"accepted_share": "Accepted (%)", "accepted_error": "Error among accepted (%)"}
    coverage = {"coverage": "Label set holds the truth (%)"}
    for block in result.blocks("by_class", study.chosen, seed=seed):
        columns = rates | {"recall": "Given the class or reviewed (%)"} | coverage
        caption = "A class's error is among the accepted rows that were given that class."
        yield _breakdown(study, result, block, "class", columns, caption)
    for block in result.blocks("by_slice", study.chosen, seed=seed):
        if block["name"]:
            yield _breakdown(study, result, block, block["column"][0], rates | coverage, "")


def _breakdown(
    study: Study,
    result: Result,
    block: Mapping[str, Any],
    by: str,
    columns: Mapping[str, str],
    caption: str,
) -> ReportTable:
    rows: list[list[Cell]] = [
        [
            name or "(blank)",
            Number(Stat(block["rows"][n]), COUNT),
            *(Number(Stat.of([block[key][n]]), SHARE) for key in columns),
        ]
        for n, name in enumerate(block["name"])
    ]
    return ReportTable(
        f"Decisions of {study.chosen} by {by}",
        f"{caption} {provenance(study, result, [CLEAN], one_seed=True)}".lstrip(),
        [by.capitalize(), "Rows", *columns.values()],
        rows,
        folded=len(rows) > _MOST_LINES_UNFOLDED,
    )
