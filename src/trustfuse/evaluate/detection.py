"""How well a head tells suspect rows from ordinary ones."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from trustfuse.core.conditions import CLEAN
from trustfuse.core.latents import Examples
from trustfuse.core.predictions import Prediction
from trustfuse.evaluate.bench import Bench
from trustfuse.evaluate.findings import Findings
from trustfuse.evaluate.metrics import entropy, separation
from trustfuse.evaluate.perturbations import SHUFFLED, SHUFFLING_RULE, shuffle

if TYPE_CHECKING:
    from trustfuse.fuse.model import Model

FalseAlarms = Annotated[float, Field(gt=0, lt=1)]
"""The share of clean held-out rows that may lie above the threshold."""

HISTOGRAM_BINS = 30


@dataclass(frozen=True, eq=False)
class MismatchTest:
    bench: Bench
    matched: Examples
    suspect: Examples
    condition: str
    false_alarms: float

    def run(self, model: "Model", findings: Findings) -> tuple[Prediction, Prediction]:
        """Score by the head's own mismatch and by entropy; return the test rows' predictions."""
        usual = self.bench.unseen_pairs(model)
        matched, suspect = (model.predict(rows.latents) for rows in (self.matched, self.suspect))
        own = [usual.mismatch, matched.mismatch, suspect.mismatch]
        probs = (usual.probs, matched.probs, suspect.probs)
        entropies = [entropy(each, model.task.multilabel) for each in probs]
        for suffix, (fitted_on, negative, positive) in {"": own, "_entropy": entropies}.items():
            threshold = np.quantile(fitted_on, 1 - self.false_alarms, method="inverted_cdf")
            false_alarms = {f"false_alarm_rate{suffix}": np.mean(negative > threshold)}
            findings.score(model, CLEAN, false_alarms)
            detected = {
                f"auroc{suffix}": separation(negative, positive),
                f"rejection_rate{suffix}": np.mean(positive > threshold),
            }
            findings.score(model, self.condition, detected)
            if not suffix:
                _tabulate_histograms(findings, model, negative, positive, float(threshold))
        findings.score(model, CLEAN, {"entropy": entropies[1].mean()})
        findings.score(model, self.condition, {"entropy": entropies[2].mean()})
        return matched, suspect


def shuffling_test(
    bench: Bench, rows: Examples, seed: int, false_alarms: float, findings: Findings
) -> MismatchTest:
    matched, shuffled, _ = shuffle(rows, seed)
    findings.describe(SHUFFLED, len(shuffled), SHUFFLING_RULE)
    return MismatchTest(bench, matched, shuffled, SHUFFLED, false_alarms)


def _tabulate_histograms(
    findings: Findings, model: "Model", matched: np.ndarray, suspect: np.ndarray, threshold: float
) -> None:
    # A few far outliers would squeeze everything else into one bar, so the end bars hold them.
    low, high = np.quantile(np.concatenate([matched, suspect]).astype(float), [0.005, 0.995])
    edges = np.linspace(low, high if high > low else low + 1, HISTOGRAM_BINS + 1)
    shares = {
        name: np.histogram(scores.astype(float).clip(edges[0], edges[-1]), edges)[0] / len(scores)
        for name, scores in {"matched": matched, "suspect": suspect}.items()
    }
    findings.tabulate(
        "histogram", model, left=edges[:-1], right=edges[1:], threshold=threshold, **shares
    )
