"""The thresholds for one pattern of present modalities: what they say of a row, and their fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.special import bdtrc

from trustfuse.core import predictions
from trustfuse.core.options import Options
from trustfuse.core.rows import Task
from trustfuse.core.sampling import one_per_group
from trustfuse.fuse.decisions import acceptance, flags, label_sets
from trustfuse.fuse.decisions.acceptance import Search, Shortfall
from trustfuse.fuse.decisions.held_out import Pattern, ScoredRows
from trustfuse.fuse.decisions.settings import DecisionSettings
from trustfuse.fuse.decisions.targets import Target, asked_targets, cost_limit, cost_of_accepting

# With the keys of the targets, these are the values of `RowDecisions.stopped_by`.
TOO_FEW, UNPROVEN, LACKING = "too few", "unproven", "lacking"
COST, CAUTION, SLICE = "cost", "caution", "slice:"

# With this many groups, or this share of the rows, one row of each is nearly as good as all.
_PLENTY_OF_GROUPS, _NEARLY_ALL = 500, 0.9
_CAUTION_STEPS = 4


class Thresholds(Options):
    """For all rows of a pattern, or for those of one slice."""

    rows: int
    """The held-out rows that passed the flags, the caution and the costs."""
    groups: int | None = None
    floors: list[float]
    """The probability that puts a class in the label set: one for all, or one each."""
    threshold: float | None
    """The least confidence to accept. None accepts nothing."""
    by_target: dict[str, float | None] = Field(default_factory=dict)
    """The same for each class's targets. None accepts only the rows that cannot fail the target."""
    shortfalls: dict[str, Shortfall] = Field(default_factory=dict)
    """For each target that no threshold met."""
    accepted_share: float = 0.0
    """Of the held-out rows."""
    exact: bool = True
    """Whether the bound is exact, and not one that simulations vouch for."""

    def stopped_by(self, probs: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
        """For each row, the key of a target that keeps it from being accepted, or nothing."""
        found = np.full(len(probs), "", object)
        for target in targets:
            threshold = self.by_target.get(target.key, self.threshold)
            found[~target.passes(probs, threshold)] = target.key
        return found


class SliceThresholds(Thresholds):
    values: tuple[str, ...]
    """Of the columns in `promise_slices`."""


class Rule(Thresholds):
    """Where promises are made for slices, its own thresholds accept nothing."""

    present: Pattern
    masked: bool
    """Whether modalities were hidden to make its rows, which assumes that absence is random."""
    limits: dict[str, float]
    """Of the damage and mismatch scores."""
    caution: float | None
    """A mismatch score that is too common to flag, but above which no row is accepted."""
    cost_limit: float | None = None
    """The most that accepting a row may be expected to cost."""
    slices: tuple[SliceThresholds, ...] = ()
    fallback: Pattern | None = None
    """Fewer modalities with far more rows, whose rule decides for this one."""

    def divided(
        self, count: int, slices: Mapping[str, np.ndarray], columns: Sequence[str]
    ) -> Iterator[tuple[Thresholds, tuple[str, ...], np.ndarray]]:
        """The thresholds for each slice among `count` rows, with its values and its rows."""
        known: dict[tuple[str, ...], Thresholds] = {each.values: each for each in self.slices}
        if all(column in slices for column in columns):
            for values, rows in by_slice(count, slices, columns).items():
                yield known.get(values, self), values, rows
        else:
            yield self, (), np.arange(count)


def by_slice(
    count: int, slices: Mapping[str, np.ndarray], columns: Sequence[str]
) -> dict[tuple[str, ...], np.ndarray]:
    if not columns:
        return {(): np.arange(count)}
    found: dict[tuple[str, ...], list[int]] = {}
    for row, values in enumerate(zip(*(slices[name].tolist() for name in columns), strict=True)):
        found.setdefault(values, []).append(row)
    return {values: np.array(rows) for values, rows in sorted(found.items())}


@dataclass(frozen=True, eq=False)
class RuleFitter:
    settings: DecisionSettings
    task: Task
    cross_fitted: bool = False
    """Whether the rows were scored by other models than the one that will decide."""
    exact: bool = False
    """Whether to insist on the exact bound, however few the groups."""

    def fit(
        self,
        present: Pattern,
        planning: ScoredRows,
        testing: ScoredRows,
        shuffled: ScoredRows | None = None,
    ) -> Rule:
        """`planning` sets the flags and plans the tests. `shuffled` has mismatched inputs."""
        settings, costs = self.settings, self.settings.costs
        limits = flags.limits(planning.scores, planning.groups, settings)
        most_cost = None
        if costs:
            rows = planning.take(planning.within(limits))
            most_cost = cost_limit(costs, self.task, rows.probs, rows.targets, rows.groups)
        gates = Rule(
            present=present,
            masked=False,
            rows=0,
            floors=[0.0],
            threshold=None,
            limits=limits,
            caution=self._caution(planning, shuffled, limits) if shuffled else None,
            cost_limit=most_cost,
        )
        return self._completed(gates, testing, planning)

    def _completed(self, gates: Rule, testing: ScoredRows, planning: ScoredRows) -> Rule:
        """The flags, caution and costs of `gates`, with the rest set on `testing`."""
        risk, columns = 1 - self.settings.confidence, self.settings.promise_slices
        kept = gates.model_dump(include={"present", "limits", "caution", "cost_limit"})
        kept["masked"] = bool(testing.masked.any())
        if not columns:
            return Rule(**kept, **dict(self._thresholds(gates, testing, planning, risk)))
        # A slice that is too small to prove anything takes no share of the risk.
        error = min(self.settings.max_error, 0.5)
        tested = {
            values: testing.take(rows)
            for values, rows in by_slice(len(testing), testing.slices, columns).items()
            if len(rows) >= acceptance.rows_to_prove(error, risk)
        }
        planned = by_slice(len(planning), planning.slices, columns)
        slices = []
        for values, rows in tested.items():
            plan = planning.take(planned.get(values, np.arange(0)))
            found = self._thresholds(gates, rows, plan, risk / len(tested))
            slices.append(SliceThresholds(values=values, **dict(found)))
        accepted = sum(each.accepted_share * len(tested[each.values]) for each in slices)
        return Rule(
            **kept,
            rows=int(self._allowed(gates, testing).sum()),
            floors=self._floors(gates, self._samples(testing)),
            threshold=None,
            accepted_share=accepted / max(len(testing), 1),
            exact=all(each.exact for each in slices),
            slices=tuple(slices),
        )

    def refutes(self, rule: Rule, rows: ScoredRows) -> bool:
        """Whether these rows would clearly break a promise under another pattern's rule."""
        targets, accepted = asked_targets(self.settings, self.task), np.zeros(len(rows), bool)
        for thresholds, _, part in rule.divided(
            len(rows), rows.slices, self.settings.promise_slices
        ):
            if thresholds.threshold is not None:
                accepted[part] = thresholds.stopped_by(rows.probs[part], targets) == ""
        for target in targets:
            counted, failed = target.outcomes(rows.probs, rows.targets)
            total = (counted if target.kind == "recall" else counted & accepted).sum()
            chance = bdtrc((failed & accepted).sum() - 1, total, target.limit)
            if chance < 1 - self.settings.confidence:
                return True
        return False

    def _thresholds(
        self, gates: Rule, testing: ScoredRows, planning: ScoredRows, risk: float
    ) -> Thresholds:
        """Each target has a threshold of its own, and an equal share of the risk.

        With no rows in `planning`, the tests are planned from the tested rows' probabilities alone.
        """
        targets, samples = asked_targets(self.settings, self.task), self._samples(testing)
        risk /= max(len(targets), 1)
        # Each set of rows, with those that may still be accepted.
        *tested, plan = [(r, self._allowed(gates, r)) for r in (*samples, planning or testing)]
        passed = tested[0][1].copy()
        found: dict[str, float | None] = {}
        shortfalls, pending = {}, targets
        while pending:
            for target in pending:
                search = Search.of(target, tested, plan, risk, labelled_plan=bool(planning))
                threshold = search.threshold()
                if threshold is None:
                    shortfalls[target.key] = search.shortfall()
                else:
                    threshold = max(threshold, found.get(target.key) or 0.0)
                found[target.key] = threshold
                for rows, allowed in (*tested, plan):
                    allowed &= target.passes(rows.probs, threshold)
            # One target's threshold can take away rows that another's proof rested on.
            pending = [
                target
                for target in targets
                if len(targets) > 1
                and found[target.key] is not None
                and found.get("error", 0.0) is not None
                and not acceptance.holds(target, tested, risk)
            ]
        independent = len(np.unique(samples[-1].groups)) == len(samples[-1])
        return Thresholds(
            rows=int(passed.sum()),
            groups=len(np.unique(testing.groups[passed])),
            floors=self._floors(gates, samples),
            threshold=found.pop("error", 0.0),
            by_target=found,
            shortfalls=shortfalls,
            accepted_share=tested[0][1].sum() / max(len(testing), 1),
            exact=independent and len(targets) < 2 and not self.cross_fitted,
        )

    def _samples(self, rows: ScoredRows) -> list[ScoredRows]:
        """All rows and, where an exact bound is wanted or costs little, one row of each group."""
        groups = len(np.unique(rows.groups))
        wanted = self.exact or groups >= min(_PLENTY_OF_GROUPS, _NEARLY_ALL * len(rows))
        if self.cross_fitted or groups == len(rows) or not wanted:
            return [rows]
        return [rows, rows.take(one_per_group(rows.groups, groups))]

    def _allowed(self, gates: Rule, rows: ScoredRows) -> np.ndarray:
        caution = {} if gates.caution is None else {flags.MISMATCH: gates.caution}
        allowed = rows.within(gates.limits | caution)
        if (costs := self.settings.costs) and gates.cost_limit is not None:
            allowed &= cost_of_accepting(costs, self.task, rows.probs) <= gates.cost_limit
        return allowed

    def _floors(self, gates: Rule, samples: Sequence[ScoredRows]) -> list[float]:
        """The sets must cover among all rows, and also among those that no flag catches."""
        each = [*samples, *(rows.take(rows.within(gates.limits)) for rows in samples)]
        found = [label_sets.floors(r.probs, r.targets, r.groups, self.settings) for r in each]
        floors: list[float] = np.min(found, axis=0).tolist()
        return floors

    def _caution(
        self, clean: ScoredRows, shuffled: ScoredRows, limits: dict[str, float]
    ) -> float | None:
        """The mildest gate under which the shuffled rows that would be accepted keep to the limit.

        The few false alarms that flags may raise catch only the plainest mismatches.
        """
        settings, multilabel = self.settings, self.task.multilabel
        if flags.MISMATCH not in limits or not settings.caution:
            return None
        unflagged = clean.take(clean.within(limits))
        confidence = predictions.confidence(unflagged.probs, multilabel)
        order = np.argsort(-confidence, kind="stable")
        rates = unflagged.wrong()[order].cumsum() / np.arange(1, len(order) + 1)
        threshold = confidence[order][rates <= settings.max_error].min(initial=1)
        confident = predictions.confidence(shuffled.probs, multilabel) >= threshold
        acceptable = unflagged.scores[flags.MISMATCH][confidence >= threshold]
        gate = limit = limits[flags.MISMATCH]
        for share in np.linspace(0, settings.caution, _CAUTION_STEPS + 1)[1:]:
            wrong = shuffled.wrong()[confident & shuffled.within(limits | {flags.MISMATCH: gate})]
            if wrong.sum() <= settings.max_error * len(wrong) or not len(acceptable):
                break
            gate = float(np.quantile(acceptable, 1 - share))
        return gate if gate < limit else None
