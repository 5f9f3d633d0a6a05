"""Accuracy in three bins of conflict between the modalities (AEMRL, section 4.4).

Conflict is the symmetric KL divergence between the single-modality references, so that every head
is scored on the same bins.
"""

from itertools import combinations

import numpy as np

from trustfuse.core.latents import Examples
from trustfuse.evaluate.bench import Bench, sample
from trustfuse.evaluate.findings import Findings
from trustfuse.evaluate.metrics import Outcomes, entropy, quantile_bins, symmetric_kl
from trustfuse.evaluate.perturbations import paired
from trustfuse.evaluate.protocol import SampledProtocol

BINS = ("low", "medium", "high")


class Disagreement(SampledProtocol):
    def run(self, bench: Bench, findings: Findings) -> None:
        test = paired(sample(bench.test, self.max_rows, self.seed), "test")
        usual = _conflict(bench, paired(bench.validation, "validation"))
        bins = quantile_bins(_conflict(bench, test), usual, len(BINS))
        for number in np.unique(bins):
            rows = test.take(np.flatnonzero(bins == number))
            condition = f"conflict:{BINS[number]}"
            rule = (
                f"Rows in the {BINS[number]} validation tercile of symmetric KL divergence between "
                "the single-modality references, averaged over the pairs that a row has."
            )
            findings.describe(condition, len(rows), rule)
            for model in bench.models:
                prediction = model.predict(rows.latents)
                outcomes = Outcomes(prediction.probs, rows.targets)
                scores = outcomes.measure_all(("accuracy", "ece", bench.metric))
                scores["entropy"] = entropy(prediction.probs, rows.task.multilabel).mean()
                if "uncertainty" in prediction.details:
                    scores["uncertainty"] = prediction.details["uncertainty"].mean()
                findings.score(model, condition, scores)
        findings.headline(f"conflicted_{bench.metric}", bench.metric, ["conflict:high"])


def _conflict(bench: Bench, rows: Examples) -> np.ndarray:
    probs = {
        name: np.mean([model.predict(rows.latents).probs for model in models], axis=0)
        for name, models in bench.references.items()
    }
    total, pairs = np.zeros(len(rows)), np.zeros(len(rows))
    for a, b in combinations(probs, 2):
        both = rows.latents.present[a] & rows.latents.present[b]
        total += both * symmetric_kl(probs[a], probs[b], rows.task.multilabel)
        pairs += both
    return total / pairs
