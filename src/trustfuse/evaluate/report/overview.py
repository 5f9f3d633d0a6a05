"""One line for each method: the table that opens the page and ends the run."""

from trustfuse.core.conditions import CLEAN
from trustfuse.core.rows import TEST
from trustfuse.core.wording import aligned
from trustfuse.evaluate.perturbations import SHUFFLED
from trustfuse.evaluate.report.answer import worst_condition
from trustfuse.evaluate.report.blocks import Cell, Number, ReportTable
from trustfuse.evaluate.report.measures import measure_of
from trustfuse.evaluate.report.results import Stat, Study


def overview(study: Study) -> ReportTable:
    measure = measure_of(study.metric)
    kinds = {"Held out": measure, "Clean": measure, "Worst damage": measure}
    kinds |= {"ECE": measure_of("ece"), "Mismatch AUROC": measure_of("auroc")}
    stats = {
        method: dict(zip(kinds, _stats(study, method), strict=True)) for method in study.methods
    }
    columns = [name for name in kinds if any(found[name] for found in stats.values())]
    rows: list[list[Cell]] = [
        [method, *(Number(found[name], kinds[name]) for name in columns)]
        for method, found in stats.items()
    ]
    caption = (
        "The model that ships is first. “Held out” is the score on rows outside the test split "
        "that the model had not learnt from. The other columns "
        f"are on the test split ({study.splits.get(TEST, 0):,} rows, or a sample of them). “Worst "
        "damage” is the score under the condition that cost the method most. Mean ± deviation "
        "over seeds; frozen encoders."
    )
    return ReportTable(f"{measure.title} at a glance", caption, ["Method", *columns], rows)


def overview_text(study: Study) -> str:
    table = overview(study)
    lines = [
        [cell if isinstance(cell, str) else cell.mean for cell in row]
        for row in (table.columns, *table.rows)
    ]
    shipped = f"The model that ships is {study.chosen}. {study.about['shipped']['reason']}"
    return "\n".join([table.title, *aligned(lines), shipped])


def _stats(study: Study, method: str) -> list[Stat | None]:
    def clean(metric: str) -> Stat | None:
        # The `risk` protocol scores every test row; the others may score a sample.
        results = [study.first("risk"), *(result for result in study.results if result.damaged)]
        return next((result.stat(method, CLEAN, metric) for result in results if result), None)

    worst, conflict = worst_condition(study, method), study.first("conflict")
    return [
        study.validation(method),
        clean(study.metric),
        worst[0].stat(method, worst[1], study.metric) if worst else None,
        clean("ece"),
        conflict.stat(method, SHUFFLED, "auroc") if conflict else None,
    ]
