"""Variants of a head side by side (GMF, tables 6 to 9; AEMRL, table 2).

A variant is a run in `methods:` that names a `head:`. Its base is the run that bears that head's
name or, if there is none, the first run of that head.
"""

from dataclasses import replace

from trustfuse.core.conditions import CLEAN
from trustfuse.core.latents import Examples
from trustfuse.evaluate.bench import Bench, NotApplicableError, sample
from trustfuse.evaluate.detection import FalseAlarms, shuffling_test
from trustfuse.evaluate.findings import Findings
from trustfuse.evaluate.metrics import Outcomes, kendall, mutual_information, spearman
from trustfuse.evaluate.protocols.corruption import CorruptionProtocol


class Ablation(CorruptionProtocol):
    false_alarms: FalseAlarms = 0.05

    def run(self, bench: Bench, findings: Findings) -> None:
        bench = replace(bench, references={})
        super().run(bench, findings)
        clean = sample(bench.test, self.max_rows, self.seed)
        self._compare_with_bases(bench, clean, findings)
        try:
            test = shuffling_test(bench, clean, self.seed, self.false_alarms, findings)
        except NotApplicableError as reason:
            findings.notes.append(f"Shuffled pairs are left out. {reason}")
        else:
            for model in bench.heads:
                test.run(model, findings)

    def _compare_with_bases(self, bench: Bench, clean: Examples, findings: Findings) -> None:
        risks, bases = {}, {}
        for model in bench.heads:
            prediction, head = model.predict(clean.latents), model.record["head"]
            risks[model.name, model.seed] = prediction.risk
            confidence = Outcomes(prediction.probs, clean.targets).confidence
            coupling = mutual_information(prediction.risk, confidence)
            findings.score(model, CLEAN, {"mutual_information": coupling})
            if head not in bases or model.name == head:
                bases[head] = model.name
        findings.facts["bases"] = {model.name: bases[model.record["head"]] for model in bench.heads}
        for model in bench.heads:
            base = bases[model.record["head"]]
            if base != model.name:
                pair = risks[model.name, model.seed], risks[base, model.seed]
                findings.score(
                    model, CLEAN, {"spearman": spearman(*pair), "kendall": kendall(*pair)}
                )
