"""Concatenation, trained on the clean rows and on the damaged copies that `trust` learns from.

No paper's method: it shows how much robustness the copies give by themselves.
"""

from trustfuse.fuse.heads.baselines.concat import Concat
from trustfuse.fuse.training.trainer import Trainer


class ConcatAugmented(Concat):
    uses_damaged_copies = True

    def fit(self, trainer: Trainer) -> None:
        if not trainer.damaged:
            self.notes = ("No damaged copies were configured, so it is the same as concat.",)
        trainer.descend(self, source=trainer.augmented)
