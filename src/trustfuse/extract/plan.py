"""Which vectors each index needs, and which of them no pack holds yet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from trustfuse.core.conditions import Condition
from trustfuse.core.errors import UserError
from trustfuse.core.needs import Needs
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.core.rows import ABSENT, CALIBRATION, DIGEST, FITTING_SPLITS, Rows
from trustfuse.extract.choice import Choice
from trustfuse.extract.damage import Damage
from trustfuse.extract.engine import require_one_width
from trustfuse.extract.settings import ExtractSettings
from trustfuse.store.catalogue import Catalogue
from trustfuse.store.index import Index, Variant
from trustfuse.store.recipe import NO_ROW, Recipe


@dataclass(frozen=True, eq=False)
class Want:
    """The distinct inputs of one modality that some index needs in one variant."""

    modality: str
    condition: Condition | None
    damage: Damage | None
    recipe: Recipe
    inputs: np.ndarray

    def __str__(self) -> str:
        return str(self.condition or self.modality)


@dataclass(frozen=True, eq=False)
class _IndexPlan:
    rows: Rows
    sampled: np.ndarray
    conditions: tuple[Condition, ...]

    @classmethod
    def of(cls, rows: Rows, needs: Needs, cap: int) -> Self:
        rows = rows.take(np.flatnonzero(np.isin(rows.splits, needs.splits)))
        # Digests are as good as random, and rank a row the same whatever its label or position.
        rank = np.full(len(rows), ABSENT, dtype=DIGEST)
        for digests in rows.inputs.values():
            rank = np.where(rank == ABSENT, digests, rank)
        sampled = np.zeros(len(rows), dtype=bool)
        for split in set(needs.splits) - {CALIBRATION} if needs.conditions else ():
            members = np.flatnonzero(rows.splits == split)
            sampled[members[np.argsort(rank[members], kind="stable")[:cap]]] = True
        return cls(rows, sampled, tuple(dict.fromkeys(needs.conditions)))

    def inputs(self) -> dict[tuple[str, Condition | None], np.ndarray]:
        """For each variant, each row's digest, or `ABSENT` if it needs no vector."""
        found: dict[tuple[str, Condition | None], np.ndarray] = {
            (modality, None): digests for modality, digests in self.rows.inputs.items()
        }
        for condition in self.conditions:
            digests = self.rows.inputs[condition.modality]
            found[condition.modality, condition] = np.where(self.sampled, digests, ABSENT)
        return found


class Plan:
    def __init__(
        self,
        project: Project,
        settings: ExtractSettings,
        rows: Rows,
        choices: Mapping[str, Choice],
        protocols: Mapping[str, Needs],
    ) -> None:
        self.project, self.rows, self.choices = project, rows, choices
        self.exact = settings.precision == "exact"
        training = Needs(FITTING_SPLITS, tuple(map(Condition.parse, settings.damage)))
        self._indexes = {
            TRAINING_INDEX: _IndexPlan.of(rows, training, settings.damage_rows),
            **{n: _IndexPlan.of(rows, need, settings.test_rows) for n, need in protocols.items()},
        }
        # Protocols mostly share their clean rows, which are gathered once.
        needed: dict[tuple[str, Condition | None], dict[bytes, np.ndarray]] = {}
        for index in self._indexes.values():
            for variant, digests in index.inputs().items():
                needed.setdefault(variant, {})[digests.tobytes()] = digests
        self._wants: dict[tuple[str, Condition | None], Want] = {}
        for (modality, condition), lists in needed.items():
            damage, seed = None, settings.corruption_seed
            if condition:
                damage = Damage.of(condition, rows.modalities, seed, project.root)
            recipe = Recipe(choices[modality].identity, damage.identity if damage else None)
            inputs = np.unique(np.concatenate(list(lists.values())))
            want = Want(modality, condition, damage, recipe, inputs[inputs != ABSENT])
            self._wants[modality, condition] = want

    @property
    def wants(self) -> list[Want]:
        return list(self._wants.values())

    def missing(self, catalogue: Catalogue) -> dict[Want, np.ndarray]:
        """The digests still to encode. One that two modalities share counts for the first."""
        missing: dict[Want, np.ndarray] = {}
        for want in self.wants:
            digests = want.inputs[
                catalogue.choose(want.recipe.key, want.inputs, self.exact) == NO_ROW
            ]
            for earlier, taken in missing.items():
                if earlier.recipe.key == want.recipe.key:
                    digests = np.setdiff1d(digests, taken, assume_unique=True)
            if len(digests):
                missing[want] = digests
        return missing

    def indexes(self, catalogue: Catalogue) -> dict[str, Index]:
        encoders = {modality: choice.describe() for modality, choice in self.choices.items()}
        widths = {m: self._width(self._wants[m, None], catalogue) for m in self.rows.modalities}
        indexes = {}
        for name, index in self._indexes.items():
            checks = {}
            for (modality, condition), digests in index.inputs().items():
                want = self._wants[modality, condition]
                text, rule = (str(condition), want.damage.rule) if want.damage else (None, None)
                variant = Variant(modality, text, rule, want.recipe.key, widths[modality])
                checks[variant] = catalogue.choose(want.recipe.key, digests, self.exact)
            indexes[name] = Index(self.project, index.rows, checks, index.sampled, encoders)
        return indexes

    def _width(self, want: Want, catalogue: Catalogue) -> int:
        # Ready-made features of any width share a recipe, so only the rows in use are asked.
        widths = catalogue.widths(want.recipe.key, want.inputs)
        if not widths:
            raise UserError(
                f"No row has a readable '{want.modality}'. Mend those inputs, or remove the "
                "modality from params.yaml."
            )
        require_one_width(widths, self.choices[want.modality])
        return widths.pop()
