"""Whether the promises hold on clean test rows, and what becomes of them under damage."""

from typing import TYPE_CHECKING

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.conditions import CLEAN
from trustfuse.core.latents import Examples
from trustfuse.core.predictions import RowDecisions
from trustfuse.core.sampling import capped_rows
from trustfuse.evaluate.bench import Bench, NotApplicableError, sample
from trustfuse.evaluate.findings import Findings
from trustfuse.evaluate.perturbations import SHUFFLED, SHUFFLING_RULE, shuffle
from trustfuse.evaluate.protocols.corruption import CorruptionProtocol

if TYPE_CHECKING:
    from trustfuse.fuse.model import Model

_REVIEWS_KEPT = 12


class Decisions(CorruptionProtocol):
    """By default under the same conditions as `corruption`, so nothing more is encoded."""

    def run(self, bench: Bench, findings: Findings) -> None:
        clean = sample(bench.test, self.max_rows, self.seed)
        findings.describe(CLEAN, len(clean), "The rows as they are.")
        findings.facts["asked"] = bench.models[0].decisions.settings.model_dump()
        for model in bench.models:
            verdicts = _score(findings, model, CLEAN, clean)
            _tabulate_words(findings, model, clean, verdicts, self.seed)
        try:
            shuffled = shuffle(clean, self.seed)[1]
        except NotApplicableError as reason:
            findings.notes.append(f"No pairs are shuffled. {reason}")
        else:
            findings.describe(SHUFFLED, len(shuffled), SHUFFLING_RULE)
            for model in bench.heads:
                _score(findings, model, SHUFFLED, shuffled)
        for trial in self.trials(bench, clean, findings):
            findings.describe(trial.condition, len(trial.damaged), trial.rule, damage=trial.parts)
            for model in bench.heads:
                _score(findings, model, trial.condition, trial.damaged)
        findings.headline("accepted_share", "accepted_share", [CLEAN])


def _score(findings: Findings, model: "Model", condition: str, rows: Examples) -> RowDecisions:
    verdicts, known = model.decide(rows.latents), predictions.labelled(rows.targets)
    wrong = predictions.wrong(verdicts.prediction.probs, rows.targets)
    per_row = {
        "coverage": predictions.covered(verdicts.label_sets, rows.targets)[known],
        "set_size": verdicts.label_sets.sum(axis=1),
        "accepted_share": verdicts.accepted,
        "accepted_error": wrong[known & verdicts.accepted],
        "flagged_share": verdicts.flagged,
    }
    findings.score(model, condition, {m: float(v.mean()) for m, v in per_row.items() if len(v)})
    return verdicts


def _tabulate_words(
    findings: Findings, model: "Model", test: Examples, verdicts: RowDecisions, seed: int
) -> None:
    """The promise, and a random few of the rows that a person would get."""
    # It brings in torch, which checking a protocol's options must not.
    from trustfuse.fuse.decisions import wording

    everything = (True,) * len(model.widths)
    findings.tabulate("promise", model, text=wording.promise(model.decisions, everything))
    sent = np.flatnonzero(~verdicts.accepted)
    rows = sent[capped_rows(test.ids[sent], _REVIEWS_KEPT, seed)]
    prediction, classes = verdicts.prediction, np.array(test.task.classes, object)
    said = predictions.predicted_mask(prediction.probs[rows], test.task.multilabel)
    true = predictions.true_mask(test.targets[rows], len(classes))
    trust = {
        f"trust:{name}": np.where(present[rows], prediction.trust[name][rows], np.nan)
        for name, present in test.latents.present.items()
    }
    findings.tabulate(
        "reviews",
        model,
        id=test.ids[rows],
        true=[", ".join(classes[labels]) or "no label" for labels in true],
        said=[", ".join(classes[labels]) or "no label" for labels in said],
        confidence=verdicts.confidence[rows],
        reason=["; ".join(wording.reasons(model.decisions, verdicts, row)) for row in rows],
        **trust,
    )
