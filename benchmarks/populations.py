"""Simulated heads whose true rates are known, and how often the promises about them break.

`guarantees.py simulate` runs all of them, and the tests run a few.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from trustfuse.core import predictions
from trustfuse.core.rows import Task
from trustfuse.fuse.decisions.held_out import ScoredRows
from trustfuse.fuse.decisions.rules import Rule, RuleFitter
from trustfuse.fuse.decisions.settings import DecisionSettings
from trustfuse.fuse.decisions.targets import asked_targets

WAYS = ("cross-validation", "held-out")
# The truth is a sample too. It is drawn afresh now and then, so that its own luck averages out.
_TRUTH_ROWS, _DRAWS_PER_TRUTH = 40_000, 50
_BOTH = (True, True)


@dataclass(frozen=True)
class Population:
    groups: int = 600
    size: int = 1
    """The median number of rows in a group."""
    inequality: float = 0.0
    """The standard deviation of the log of the sizes."""
    group_effect: float = 0.0
    """That of a group's effect on the log odds of an error, which the head does not see."""
    bad_groups: float = 0.0
    """The share of groups whose odds of an error are twelve times as high."""
    size_effect: float = 0.0
    """The standard deviation of a further effect that grows with the group's size."""
    copies: int = 1
    prior: tuple[float, ...] = (0, 0, 0)
    """Added to the logits of the classes."""
    sharpness: float = 3.5
    overconfidence: float = 1.0
    flat_error: float | None = None
    """If given, every row's chance of being wrong, whatever its confidence."""
    label_noise: float = 0.0
    unseen_class: bool = False
    """Whether a fifth of the held-out rows were scored by a model that lacked the last class."""
    multilabel: bool = False
    sites: tuple[float, ...] = (0,)
    """For each value of the slice `site`, its effect on the log odds of an error."""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return Task(tuple("abcdefgh"[: len(self.prior)]), self.multilabel)

    def sample(self, rng: np.random.Generator) -> ScoredRows:
        largeness = rng.normal(size=self.groups)
        members = np.repeat(np.arange(self.groups), self._sizes(largeness))
        rows = self._rows(rng, members, largeness)
        if self.unseen_class:
            fold = rows.groups % 5 == 0
            rows.probs[fold, -1] = 0
            rows.probs[fold] /= rows.probs[fold].sum(axis=1, keepdims=True)
        return rows.take(np.repeat(np.arange(len(rows)), self.copies))

    def truth(self, rng: np.random.Generator) -> ScoredRows:
        """Independent rows. Each comes from a group that is drawn in proportion to its size."""
        largeness = rng.normal(size=4 * _TRUTH_ROWS)
        sizes = self._sizes(largeness)
        largeness = rng.choice(largeness, _TRUTH_ROWS, p=sizes / sizes.sum())
        return self._rows(rng, np.arange(_TRUTH_ROWS), largeness)

    def _sizes(self, largeness: np.ndarray) -> np.ndarray:
        return np.ceil(self.size * np.exp(self.inequality * largeness)).astype(int)

    def _rows(self, rng: np.random.Generator, members: np.ndarray, large: np.ndarray) -> ScoredRows:
        count, site = len(members), rng.integers(len(self.sites), size=len(members))
        effects = self.group_effect * rng.normal(size=len(large)) + self.size_effect * large
        effects += np.log(12) * (rng.random(len(large)) < self.bad_groups)
        effect = effects[members] + np.array(self.sites)[site]
        logits = self.sharpness * rng.normal(size=(count, len(self.prior))) + self.prior
        if self.multilabel:
            probs = expit(self.overconfidence * logits)
            flipped = rng.random(logits.shape) < expit(effect[:, None] - np.abs(logits))
            targets = ((logits > 0) ^ flipped).astype(np.int8)
        else:
            probs, said = softmax(self.overconfidence * logits, axis=1), logits.argmax(axis=1)
            chance = expit(effect - logit(softmax(logits, axis=1).max(axis=1)))
            chance = self.flat_error or self.label_noise + (1 - self.label_noise) * chance
            others = logits + rng.gumbel(size=logits.shape)
            others[np.arange(count), said] = -np.inf
            targets = np.where(rng.random(count) < chance, others.argmax(axis=1), said)
        # Damage scores differ by group as well, and are higher where the head errs.
        damage = rng.normal(size=count) + effect / 2 + predictions.wrong(probs, targets) / 2
        alike = np.zeros(count, bool)
        return ScoredRows(
            probs,
            targets,
            members,
            alike,
            {"damage": damage},
            {"site": np.array(list("ABCDEFGH"))[site]},
        )


class Outcome(NamedTuple):
    """Shares of the draws, or means over them."""

    broken: float
    """Draws in which any promise about accepted rows is false."""
    accepted: float
    coverage: float
    flagged: float
    too_many_flags: float


def simulate(population: Population, way: str, draws: int, seed: int = 0) -> Outcome:
    rng, settings = np.random.default_rng(seed), DecisionSettings(**population.settings)
    fitter = RuleFitter(settings, population.task, cross_fitted=way == "cross-validation")
    found = []
    for start in range(0, draws, _DRAWS_PER_TRUTH):
        truth = _Truth(population.truth(rng), fitter)
        for _ in range(min(_DRAWS_PER_TRUTH, draws - start)):
            rows = population.sample(rng)
            planning = rows if fitter.cross_fitted else population.sample(rng)
            found.append(truth.judged(fitter.fit(_BOTH, planning, rows)))
    return Outcome(*np.mean(found, axis=0).tolist())


class _Truth:
    """Many new rows, with all that does not depend on the rule worked out once."""

    def __init__(self, rows: ScoredRows, fitter: RuleFitter) -> None:
        self.rows, self.settings = rows, fitter.settings
        self.targets = {
            target: (target.confidence(rows.probs), *target.outcomes(rows.probs, rows.targets))
            for target in asked_targets(fitter.settings, fitter.task)
        }
        true = predictions.true_mask(rows.targets, len(fitter.task.classes))
        said = predictions.predicted_mask(rows.probs, fitter.task.multilabel)
        self.highest_covering_floor = np.where(true & ~said, rows.probs, np.inf).min(axis=1)
        self.sites = {
            (site,): rows.slices["site"] == site for site in np.unique(rows.slices["site"])
        }

    def judged(self, rule: Rule) -> Outcome:
        unflagged, count = self.rows.within(rule.limits), len(self.rows)
        parts = [(each, self.sites[each.values]) for each in rule.slices]
        broken, accepted, covered = False, 0, 0
        for thresholds, among in parts or [(rule, np.ones(count, bool))]:
            covered += np.count_nonzero(among & (self.highest_covering_floor >= thresholds.floors))
            taken = among & unflagged
            for target, (confidence, _, _) in self.targets.items():
                threshold = thresholds.by_target.get(target.key, thresholds.threshold)
                taken &= confidence >= (np.inf if threshold is None else threshold)
            accepted += np.count_nonzero(taken)
            for target, (_, counted, failed) in self.targets.items():
                total = np.count_nonzero(counted & (among if target.kind == "recall" else taken))
                broken |= np.count_nonzero(failed & taken) > target.limit * total
        flagged = 1 - np.count_nonzero(unflagged) / count
        too_many = flagged > self.settings.false_alarms
        return Outcome(broken, accepted / count, covered / count, flagged, too_many)


_RARE = {"prior": (0, -5), "sharpness": 2.5, "groups": 2000}
_TARGETS = {"targets": {"b": {"recall": 0.9}, "a": {"precision": 0.98}}}

POPULATIONS = {
    "40 rows": Population(groups=40),
    "150 rows": Population(groups=150),
    "600 rows": Population(),
    "3,000 rows": Population(groups=3000),
    "600 rows, overconfident": Population(overconfidence=3),
    "600 rows, 6% wrong labels": Population(label_noise=0.06),
    "600 rows, 10.5% error at every threshold": Population(flat_error=0.105),
    "150 rows, 10.5% error at every threshold": Population(groups=150, flat_error=0.105),
    "100 rows, 6 copies each": Population(groups=100, copies=6),
    "3 groups of 200": Population(3, 200, group_effect=0.7),
    "6 groups of 100": Population(6, 100, group_effect=0.7),
    "20 groups of 60": Population(20, 60, group_effect=0.5),
    "20 groups of 60, strong effects": Population(20, 60, group_effect=1.5),
    "20 groups of 60, a sixth far worse": Population(20, 60, group_effect=0.3, bad_groups=1 / 6),
    "8 groups of 60, a sixth far worse": Population(8, 60, group_effect=0.3, bad_groups=1 / 6),
    "10 unequal groups": Population(10, 40, inequality=1, group_effect=1),
    "30 unequal groups": Population(30, 20, inequality=1, group_effect=1),
    "300 very unequal groups": Population(300, 2, inequality=1.5, group_effect=0.7),
    "100 unequal groups, large ones harder": Population(100, 6, 1, 0.5, size_effect=0.4),
    "a class missing from a fold": Population(prior=(0, 0, -4), unseen_class=True),
    "multi-label": Population(sharpness=9, multilabel=True),
    "rare class, recall and precision": Population(**_RARE, settings=_TARGETS),
    "the same in 40 groups": Population(
        **(_RARE | {"groups": 40}), size=50, group_effect=0.5, settings=_TARGETS
    ),
    "multi-label, recall and precision": Population(
        2000,
        sharpness=9,
        multilabel=True,
        settings={"targets": {"b": {"recall": 0.99, "precision": 0.97}}},
    ),
    "3 slices, one harder": Population(
        1500, sites=(0, 0, 1.5), settings={"promise_slices": ["site"]}
    ),
}
