"""What `predict` says of a batch as a whole, gathered block by block."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.latents import Latents
from trustfuse.core.predictions import RowDecisions
from trustfuse.core.wording import counted
from trustfuse.fuse.decisions import drift, shift, wording
from trustfuse.fuse.decisions.rules import Pattern, by_pattern
from trustfuse.fuse.model import Model
from trustfuse.inference.output import RowProblems

_PATTERNS_SHOWN = 4


@dataclass
class Summary:
    model: Model
    counts: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    patterns: Counter[Pattern] = field(default_factory=Counter)
    sample: list[Latents] = field(default_factory=list)
    """Independent rows, to be tested for drift."""

    def add(
        self,
        decisions: RowDecisions,
        problems: RowProblems,
        targets: np.ndarray,
        labelled: np.ndarray,
    ) -> None:
        """A label that the head does not know is `labelled` with an unknown target, and missed."""
        usable = np.any(decisions.present, axis=1)
        unreadable, unfit = (
            np.isin(np.arange(len(usable)), list(rows))
            for rows in (problems.unreadable, problems.cells)
        )
        accepted = decisions.accepted & ~unreadable & ~unfit
        causes = {
            "unreadable": unreadable,
            "with a cell that does not fit": unfit,
            "empty": ~usable,
            "damaged": decisions.damaged.any(axis=1),
            "mismatched": decisions.mismatched,
            "not sure enough to keep the promise": ~accepted,
        }
        self.causes.update(np.select(list(causes.values()), list(causes), "")[~accepted].tolist())
        wrong = labelled & (predictions.wrong(decisions.prediction.probs, targets) | ~usable)
        covered = predictions.covered(decisions.label_sets, targets) & predictions.labelled(targets)
        masks = {
            "accepted": accepted,
            "labelled": labelled,
            "wrong": wrong,
            "judged": labelled & accepted,
            "misjudged": wrong & accepted,
            "covered": covered,
        }
        self.counts.update(
            {name: int(mask.sum()) for name, mask in masks.items()}, rows=len(usable)
        )
        self.patterns.update({p: len(rows) for p, rows in by_pattern(decisions.present) if any(p)})

    def drift(self) -> list[str]:
        if sum(map(len, self.sample)) < drift.FEWEST_ROWS:
            return []
        names = self.model.widths
        latents = Latents(
            {
                n: np.concatenate([np.asarray(part.values[n]) for part in self.sample])
                for n in names
            },
            {n: np.concatenate([part.present[n] for part in self.sample]) for n in names},
        )
        return list(shift.drift_signs(self.model.decisions, latents, self.model.decide(latents)))

    def lines(self, drift_signs: list[str]) -> Iterator[str]:
        counts = self.counts
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.causes.most_common())
        yield (
            f"{self.model.name} predicted {counted(counts['rows'], 'row')}: "
            f"{counts['accepted']:,} accepted ({counts['accepted'] / counts['rows']:.0%}), "
            f"{self.causes.total():,} to review{f' ({causes})' if causes else ''}."
        )
        for pattern, _ in self.patterns.most_common(_PATTERNS_SHOWN):
            yield wording.promise(self.model.decisions, pattern)
        if labelled := counts["labelled"]:
            among = f"{counts['misjudged'] / counts['judged']:.1%}" if counts["judged"] else "none"
            yield (
                f"On the {counted(labelled, 'labelled row')}: "
                f"error {counts['wrong'] / labelled:.1%}, "
                f"error among accepted {among}, coverage {counts['covered'] / labelled:.1%}."
            )
        if drift_signs:
            yield (
                f"Drift: this batch is unlike the training data ({'; '.join(drift_signs)}). The "
                "promises may not hold for it: label a sample and check, or train on such rows."
            )
