"""Why a row was decided as it was, and what is promised, in a user's words."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from trustfuse.core.predictions import Breakdown, RowDecisions
from trustfuse.fuse.decisions.acceptance import rows_to_accept
from trustfuse.fuse.decisions.label_sets import rows_to_cover
from trustfuse.fuse.decisions.layer import DecisionLayer
from trustfuse.fuse.decisions.rules import Pattern

_MOST_LINES = 10
_COLUMNS = {
    "accepted_share": "accepted",
    "accepted_error": "error among accepted",
    "recall": "recall with review",
    "coverage": "coverage",
}


def missing(modality: str) -> str:
    return f"{modality} is missing"


def reasons(layer: DecisionLayer, decisions: RowDecisions, row: int) -> Iterator[str]:
    """The most serious first. An accepted row with every input has none."""
    names, present = layer.shape.modalities, tuple(decisions.present[row].tolist())
    damaged = list(compress(names, decisions.damaged[row]))
    mismatched = list(compress(names, decisions.mismatched_inputs[row]))
    if not any(present):
        yield "no usable input"
    elif damaged:
        yield from (f"{name} looks damaged" for name in damaged)
    elif len(mismatched) == 1:
        yield f"{mismatched[0]} does not match the other inputs"
    elif mismatched:
        yield f"{_listed(mismatched)} do not match"
    elif not decisions.accepted[row]:
        rule = layer.rules.get(present)
        if rule is None or rule.rows < rows_to_accept(layer.settings):
            yield "too few calibration rows to promise anything"
        elif rule.threshold is None:
            yield f"cannot promise at most {percent(layer.settings.max_error)} error"
        elif decisions.confidence[row] >= rule.threshold:
            yield f"unusual combination of {_listed(compress(names, present))}"
        else:
            yield _low_confidence_reason(layer, decisions.prediction.probs[row])
    yield from (missing(name) for name, there in zip(names, present, strict=True) if not there)


def _low_confidence_reason(layer: DecisionLayer, probs: np.ndarray) -> str:
    classes = layer.shape.task.classes
    if layer.shape.task.multilabel:
        return f"unsure about the label {classes[np.abs(probs - 0.5).argmin()]}"
    return f"between classes {_listed(classes[k] for k in np.argsort(-probs, kind='stable')[:2])}"


def promise(layer: DecisionLayer, pattern: Pattern) -> str:
    """What holds for rows with these modalities, if they are like the calibration rows."""
    settings, rule = layer.settings, layer.rules.get(pattern)
    which = f"With {_listed(compress(layer.shape.modalities, pattern))}"
    which += "" if all(pattern) else " alone"
    if rule is None:
        return f"{which}, nothing is promised: training saw too little of this combination."
    error, needed = percent(settings.max_error), rows_to_accept(settings)
    if rule.threshold is not None:
        text = f"at most {error} of accepted rows are wrong ({percent(settings.confidence)} sure)"
    elif rule.rows < needed:
        text = (
            f"no row is accepted: a limit of {error} error needs at least {needed} calibration "
            f"rows from different groups, and there are {rule.rows}"
        )
    else:
        text = (
            f"no row is accepted: the {rule.rows:,} calibration rows cannot prove a limit of "
            f"{error} error, so add rows or raise train.max_error"
        )
    if rule.rows < rows_to_cover(settings.coverage):
        text += f"; label sets hold every class until there are {rows_to_cover(settings.coverage)}."
    else:
        text += f"; {percent(settings.coverage)} of label sets hold the truth."
    if settings.false_alarms and not rule.limits:
        text += " There are too few validation rows to flag damage."
    return f"{which}, {text}" + " This assumes that inputs go missing at random." * rule.masked


def breakdown_table(found: Breakdown) -> list[str]:
    """A line for each class and each slice or, of many, for those with the most error."""
    lines = []
    for title, counts in (("class", found.by_class), *found.by_slice.items()):
        rates = {name: each.rates() for name, each in counts.items() if each.rows or each.given}
        worst = sorted(rates, key=lambda name: -np.nan_to_num(rates[name]["accepted_error"]))
        shown = worst[:_MOST_LINES] if len(worst) > _MOST_LINES else list(rates)
        columns = [key for key in _COLUMNS if key != "recall" or counts is found.by_class]
        cells = [[title, "rows", *(_COLUMNS[key] for key in columns)]] if shown else []
        for name in shown:
            shares = (f"{rates[name][key]:.1%}".replace("nan%", "-") for key in columns)
            cells.append([name or "(blank)", f"{counts[name].rows:,}", *shares])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for name, *figures in cells:
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]))
        if len(worst) > len(shown):
            lines.append(f"and {len(worst) - len(shown):,} more with no higher error")
    return lines


def percent(rate: float) -> str:
    return f"{100 * rate:g}%"


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
