"""What else the `risk` protocol's findings tell: classes, comparisons and real rows."""

from collections.abc import Iterator, Mapping
from typing import Any

from trustfuse.core.conditions import CLEAN
from trustfuse.evaluate.report.answer import class_scores, weakest_classes
from trustfuse.evaluate.report.blocks import Cell, Number, ReportTable, Section, provenance
from trustfuse.evaluate.report.comparison import estimate, holm, verdict
from trustfuse.evaluate.report.measures import COUNT, SHARE, Measure, measure_of
from trustfuse.evaluate.report.previews import confident_errors, sent_to_review
from trustfuse.evaluate.report.results import Result, Stat, Study

_CLASSES_SHOWN = 15


def classes_section(study: Study, risk: Result) -> Section:
    names, counts = study.about["classes"], risk.blocks("classes", study.chosen)[0]["rows"]
    scores = [class_scores(risk, study.chosen, name) for name in ("precision", "recall", "f1")]
    order = weakest_classes(risk, study.chosen) + [k for k, count in enumerate(counts) if not count]
    rows: list[list[Cell]] = [
        [names[k], Number(Stat(counts[k]), COUNT), *(Number(each[k], SHARE) for each in scores)]
        for k in order
    ]
    columns = ["Class", "Rows", "Precision (%)", "Recall (%)", "F1 (%)"]
    caption, many = provenance(study, risk, [CLEAN]), len(rows) > _CLASSES_SHOWN
    tables = [ReportTable(f"All {len(rows)} classes", caption, columns, rows, folded=many)]
    if many:
        title = f"The {_CLASSES_SHOWN} weakest classes"
        tables.insert(0, ReportTable(title, caption, columns, rows[:_CLASSES_SHOWN]))
    intro = (
        f"How {study.chosen} does on each class, the weakest first. Few rows give a rough score."
    )
    return Section("Classes", intro, tables=tables)


def comparison_section(study: Study, risk: Result, reference: str) -> Iterator[Section]:
    gaps = {
        method: gap
        for method in study.methods
        if method != reference and (gap := estimate(risk, method, less=reference))
    }
    if not gaps:
        return
    measure, rows = measure_of(study.metric), list[list[Cell]]()
    for (method, gap), p in zip(gaps.items(), holm([gap.p for gap in gaps.values()]), strict=True):
        numbers = [study.validation(method), risk.stat(method, CLEAN, study.metric)]
        numbers += [Stat(gap.value), Stat(gap.margin)]
        p_value = Number(Stat(p), Measure("p"))
        rows.append([method, verdict(gap, p), *(Number(n, measure) for n in numbers), p_value])
    columns = ["Method", "Verdict", "Held out", "Test", "Difference", "95% margin", "Corrected p"]
    caption = (
        f"A paired bootstrap over {risk.found['facts']['groups']:,} groups of rows. The p-values "
        f"are corrected for {len(gaps)} comparisons by Holm's method; the margins are not. "
    )
    caption += provenance(study, risk, [CLEAN])
    table = ReportTable(f"{measure.title} against {reference}", caption, columns, rows)
    intro = f"Which differences from {reference} are more than the luck of the test split."
    yield Section("Paired comparisons", intro, tables=[table])


def rows_sections(
    study: Study, previews: Mapping[str, Any], audit: Mapping[str, Any]
) -> Iterator[Section]:
    errors = (
        f"The test rows on which {study.chosen} (first seed) was surest and wrong, with the "
        "weight that it gave each modality. A head with no weights of its own shows equal "
        "shares. Some of these may be wrong labels."
    )
    reviews = f"A random few of the test rows that {study.chosen} (first seed) hands to a person."
    suspects = (
        f"{audit.get('summary')} Each row is judged by a trust head that has not seen it. These "
        "are the likeliest of each kind; trustfuse audit --out audit.csv lists them all."
    )
    by_id = " Rows appear by id. Set report.previews in params.yaml to show their inputs."
    for title, intro, found in (
        ("Confident errors", errors, confident_errors(study)),
        ("Sent to review", reviews, sent_to_review(study)),
        ("Rows that look wrong", suspects, audit.get("rows", ())),
    ):
        if rows := [row | {"preview": previews.get(row["id"], {})} for row in found]:
            yield Section(title, intro + by_id * (not previews), widgets={"rows": rows})
    if audit and not audit["rows"]:
        yield Section("Rows that look wrong", audit["summary"])
