"""The few sentences that open the report, computed from the scores."""

from collections.abc import Iterator
from dataclasses import dataclass

from trustfuse.core.bootstrap import ALPHA, ConfidenceInterval
from trustfuse.core.conditions import CLEAN
from trustfuse.evaluate.perturbations import SHUFFLED
from trustfuse.evaluate.report.comparison import estimate
from trustfuse.evaluate.report.measures import SHARE, measure_of
from trustfuse.evaluate.report.results import Result, Stat, Study

_WEAKEST = 3


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    detail: str


def answers(study: Study) -> Iterator[Answer]:
    for ask in (_which_head, _clean_score, _accepted, _fusion, _worst_failure, _mismatches):
        if answer := ask(study):
            yield answer


def worst_condition(study: Study, method: str) -> tuple[Result, str, Stat] | None:
    """Where the method loses most against the same rows undamaged, and that change."""
    changes = [
        (result, condition, change)
        for result in study.results
        for condition in result.damaged
        if (change := result.stat(method, condition, f"{study.metric}_change"))
    ]
    return min(changes, key=lambda found: found[2].mean, default=None)


def class_scores(risk: Result, method: str, column: str) -> list[Stat | None]:
    seeds = (block[column] for block in risk.blocks("classes", method))
    return [Stat.of(values) for values in zip(*seeds, strict=True)]


def weakest_classes(risk: Result, method: str) -> list[int]:
    """The classes that have test rows, the lowest F1 first."""
    rows, f1 = risk.blocks("classes", method)[0]["rows"], class_scores(risk, method, "f1")
    return [k for _, k in sorted((stat.mean, k) for k, stat in enumerate(f1) if stat and rows[k])]


def _which_head(study: Study) -> Answer:
    detail = f"Predictions and exports use it. {study.about['shipped']['reason']}"
    risk = study.first("risk")
    if risk and study.heads[1:] and (gap := estimate(risk, study.chosen, less=study.heads[1])):
        detail += (
            f" Against {study.heads[1]}, the best of the others, on test rows {_gap(study, gap)}."
        )
    return Answer("Which head should I use?", study.chosen, detail)


def _clean_score(study: Study) -> Answer | None:
    measure, risk, question = (
        measure_of(study.metric),
        study.first("risk"),
        "How good is it on clean rows?",
    )
    score = risk.stat(study.chosen, CLEAN, study.metric) if risk else None
    if risk is None or score is None:
        needs = "labelled test rows that define the metric, and the risk protocol"
        return Answer(question, "Not measured", f"This needs {needs} in params.yaml.")
    detail = f"On {risk.rows(CLEAN):,} test rows"
    # With no wrong row the resamples all agree, and an interval of no width would mislead.
    if (interval := estimate(risk, study.chosen)) and interval.margin:
        low, high = max(score.mean - interval.margin, 0), min(score.mean + interval.margin, 1)
        detail += f" (95% interval {measure.number(low)} to {measure.number(high)})"
    majority = risk.found["facts"]["majority"]
    guess = (
        f"Always answering “{majority['class']}”" if majority["class"] else "Ignoring the inputs"
    )
    detail += f". {guess} scores {measure.amount(majority['score'])}."
    if study.metric != "macro_f1" and (f1 := risk.stat(study.chosen, CLEAN, "macro_f1")):
        detail += f" Macro F1 is {SHARE.amount(f1.mean)}."
    by_class, classes = class_scores(risk, study.chosen, "f1"), study.about["classes"]
    weakest = [
        f"“{classes[k]}” {SHARE.amount(stat.mean)}"
        for k in weakest_classes(risk, study.chosen)[: min(_WEAKEST, max(len(classes) - 1, 1))]
        if (stat := by_class[k])
    ]
    detail += f" Weakest by F1: {', '.join(weakest)}." * bool(weakest)
    return Answer(question, f"{measure.amount(score.mean)} {measure.name}", detail)


def _accepted(study: Study) -> Answer | None:
    result = study.first("decisions")
    share = result.stat(study.chosen, CLEAN, "accepted_share") if result else None
    if result is None or share is None:
        return None
    detail = f"Of {result.rows(CLEAN):,} test rows"
    if error := result.stat(study.chosen, CLEAN, "accepted_error"):
        detail += f", and {SHARE.amount(error.mean)} of those are wrong"
    detail += ". The rest go" if share.mean else ", all go"
    detail += f" to review. {result.blocks('promise', study.chosen)[0]['text']}"
    asked = result.found["facts"]["asked"]["max_error"]
    question = f"How much can it decide alone{f', at {100 * asked:g}% error' * (asked < 1)}?"
    return Answer(question, f"{SHARE.amount(share.mean)} accepted", detail)


def _fusion(study: Study) -> Answer | None:
    risk, single = study.first("risk"), study.best_single()
    if not (risk and single and study.heads and len(study.about["modalities"]) > 1):
        return None
    gap, alone = estimate(risk, study.chosen, less=single), risk.stat(single, CLEAN, study.metric)
    if gap is None or alone is None:
        return None
    short = "No clear difference" if gap.p >= ALPHA else "Yes" if gap.value > 0 else "No"
    detail = (
        f"The best single modality on held-out rows is {study.alone(single)}, which scores "
        f"{measure_of(study.metric).amount(alone.mean)} on test rows. Against it, "
        f"{_gap(study, gap)}."
    )
    return Answer("Does fusion beat one modality?", short, detail)


def _worst_failure(study: Study) -> Answer | None:
    worst, measure = worst_condition(study, study.chosen), measure_of(study.metric)
    if worst is None:
        return None
    result, condition, change = worst
    question = "Where does it fail worst?"
    score = result.stat(study.chosen, condition, study.metric)
    if score is None or change.mean >= 0:
        return Answer(question, "No loss found", f"No tested damage lowered its {measure.name}.")
    detail = (
        f"Its {measure.name} falls by {measure.gap(change.mean)} to {measure.amount(score.mean)}, "
        f"on {result.rows(condition):,} test rows."
    )
    single = study.best_single(excluding=result.damage(condition))
    if single and (floor := result.stat(single, condition, study.metric)):
        detail += f" Using {study.alone(single)} alone gives {measure.amount(floor.mean)} there."
    seen = study.saw(study.chosen, result.damage(condition))
    detail += f" Training {'included' if seen else 'never included'} this kind of damage."
    rivals = {head: result.stat(head, condition, study.metric) or score for head in study.drawn}
    best = max(rivals, key=lambda head: rivals[head].mean)
    if rivals[best].mean > score.mean:
        detail += f" Under it, {best} does best, at {measure.amount(rivals[best].mean)}."
    parts = (f"{c.modality}: {c.corruption} {c.severity:g}" for c in result.damage(condition))
    return Answer(question, ", ".join(parts), detail)


def _mismatches(study: Study) -> Answer | None:
    result = study.first("conflict")
    if result is None:
        return None
    caught = result.stat(study.chosen, SHUFFLED, "rejection_rate")
    alarms = result.stat(study.chosen, CLEAN, "false_alarm_rate")
    auroc = result.stat(study.chosen, SHUFFLED, "auroc")
    if not (caught and alarms and auroc):
        return None
    detail = (
        f"Of {result.rows(SHUFFLED):,} shuffled test pairs, while wrongly flagging "
        f"{SHARE.amount(alarms.mean)} of the true pairs. AUROC is {auroc.mean:.3f}; chance is 0.5."
    )
    return Answer(
        "Does it notice mismatched inputs?", f"{SHARE.amount(caught.mean)} flagged", detail
    )


def _gap(study: Study, gap: ConfidenceInterval) -> str:
    measure = measure_of(study.metric)
    size = f"{measure.gap(gap.value)} {'ahead' if gap.value >= 0 else 'behind'}"
    margin = f"95% margin ±{measure.number(gap.margin)}"
    if gap.p >= ALPHA:
        return f"there is no clear difference ({study.chosen} is {size}, {margin})"
    return f"{study.chosen} is {size} ({margin})"
