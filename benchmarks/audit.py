"""Audit an extracted project as it is, then with four kinds of fault planted in its rows.

    python benchmarks/audit.py PROJECT [--repeats 3] [--cleanlab]

Each kind goes into 5% of the rows. Damage is drawn from the conditions under `extract.damage`, of
which the audit learns only from those that a new project would list; from `MISTAKES` in a table's
numbers; and from noise in ready-made features. `--cleanlab` needs `pip install cleanlab`.
"""

import argparse
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from trustfuse.audit.findings import (
    DAMAGED_INPUT,
    DUPLICATE,
    KINDS,
    WRONG_LABEL,
    Finding,
    audit_rows,
)
from trustfuse.audit.layout import Layout
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import Examples
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.pipeline.audit import extracted_rows, feature_layouts, tally
from trustfuse.pipeline.scaffold import default_damage
from trustfuse.store.index import Index

SHARE = 0.05
COPY_NOISE = 0.05
"""Of each feature's deviation: an encoded copy is not exact, and keeps no group."""
CLEANLAB_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
MISTAKES = {"-5": lambda x: -5, "x1000": lambda x: 1000 * x, "999": lambda x: 999}

Damage = Callable[[int], np.ndarray]
"""From a row's number to one modality's damaged features."""


def damages(
    clean: Examples,
    damaged: Mapping[Condition, Examples],
    layouts: Mapping[str, Layout],
    rng: np.random.Generator,
) -> dict[tuple[str, str], Damage]:
    """By modality and name."""

    def encoded(copies: Examples, name: str, row: int) -> np.ndarray:
        return copies.latents.values[name][np.flatnonzero(copies.ids == clean.ids[row])][0]

    def mistake(name: str, how: str, row: int) -> np.ndarray:
        numbers = clean.latents.values[name][:, : len(layouts[name].columns)]
        features = clean.latents.values[name][row].copy()
        # A category's number is zero. Where 999 is an ordinary value, nobody writes it for a blank.
        is_number = np.abs(numbers[row]) > 0
        suits = (how != "999") | (np.nanmax(numbers, axis=0) < 500)
        column = np.argmax(2 * is_number + suits + rng.random(len(suits)))
        features[column] = MISTAKES[how](features[column])
        return features

    def noisy(name: str, row: int) -> np.ndarray:
        matrix = clean.latents.values[name]
        return matrix[row] + rng.normal(scale=2 * matrix.std(axis=0))

    found: dict[tuple[str, str], Damage] = {
        (c.modality, str(c)): partial(encoded, copies, c.modality) for c, copies in damaged.items()
    }
    for name, layout in layouts.items():
        if layout.columns:
            found |= {(name, f"{name}:{how}"): partial(mistake, name, how) for how in MISTAKES}
        elif layout.kind == "features":
            found[name, f"{name}:noise"] = partial(noisy, name)
    return found


def plant(
    clean: Examples,
    damaged: Mapping[Condition, Examples],
    layouts: Mapping[str, Layout],
    rng: np.random.Generator,
) -> tuple[Examples, pd.DataFrame]:
    """The rows with faults, and each one's `kind`, damage and true label."""
    count = round(SHARE * len(clean))
    has_copies = np.isin(clean.ids, next(iter(damaged.values()), clean).ids)
    spoilt = rng.choice(np.flatnonzero(has_copies), count, replace=False)
    others = rng.permutation(np.setdiff1d(np.arange(len(clean)), spoilt))
    mislabelled, mismatched, copied, donors = others[: 4 * count].reshape(4, count)
    rows = clean.take(np.concatenate([np.arange(len(clean)), copied]))
    copies, values = np.arange(len(clean), len(rows)), rows.latents.values
    mismatched = mismatched if len(values) > 1 else mismatched[:0]
    truth = pd.DataFrame({"kind": "", "damage": "", "label": rows.targets.copy()})
    for kind, members in zip(KINDS, (mislabelled, mismatched, spoilt, copies), strict=True):
        truth.loc[members, "kind"] = kind
    truth.loc[copied, "kind"] = DUPLICATE

    classes = len(rows.task.classes)
    rows.targets[mislabelled] += rng.integers(1, classes, count)
    rows.targets[mislabelled] %= classes
    for row, donor in zip(mismatched, donors, strict=False):
        matrix = values[rng.choice(list(values))]
        matrix[row] = matrix[donor]
    each = cycle(damages(clean, damaged, layouts, rng).items())
    for row, ((modality, name), damage) in zip(spoilt, each, strict=False):
        values[modality][row], truth.loc[row, "damage"] = damage(row), name
    for name, matrix in values.items():
        # Noise in a table's cells or counts would be damage.
        if layouts[name].kind not in ("numeric", "features"):
            matrix[copies] += rng.normal(0, COPY_NOISE * matrix.std(axis=0), matrix[copies].shape)
    ids = np.concatenate([clean.ids, [f"copy {number}" for number in copies]])
    groups = np.concatenate([clean.groups, -1 - np.arange(count)])
    return replace(rows, ids=ids, groups=groups), truth.set_index(ids)


def cleanlab_scores(rows: Examples) -> dict[str, np.ndarray]:
    """On the out-of-fold probabilities of the logistic regression with the best likelihood."""
    from cleanlab.rank import get_label_quality_scores

    joined = np.nan_to_num(np.hstack(list(rows.latents.values.values())))
    features = StandardScaler().fit_transform(joined)
    folds = list(GroupKFold(5).split(features, groups=rows.groups))
    tried = [
        cross_val_predict(
            LogisticRegression(C=c), features, rows.targets, cv=folds, method="predict_proba"
        )
        for c in (3e-4, 2e-3, 1e-2)
    ]
    probs = min(tried, key=lambda probs: log_loss(rows.targets, probs))
    return {
        f"cleanlab {method}": -get_label_quality_scores(rows.targets, probs, method=method)
        for method in CLEANLAB_METHODS
    }


def judge(
    rows: Examples, truth: pd.DataFrame, findings: list[Finding], cleanlab: bool
) -> pd.DataFrame:
    """Each kind against all other rows, the other faults included. An unlisted row scores 0."""
    listed = pd.DataFrame(findings)
    scores = listed.pivot(index="id", columns="finding", values="score")
    scores = scores.reindex(index=truth.index, columns=KINDS).fillna(0)
    planted = [kind for kind in KINDS if (truth.kind == kind).any()]
    tests = {kind: (truth.kind == kind, scores[kind]) for kind in planted}
    if cleanlab:
        tests |= {n: (truth.kind == WRONG_LABEL, s) for n, s in cleanlab_scores(rows).items()}
    table = pd.DataFrame(
        {
            name: {"AUROC": roc_auc_score(*pair), "precision": average_precision_score(*pair)}
            for name, pair in tests.items()
        }
    ).T
    first = scores.idxmax(axis=1).where(scores.max(axis=1) > 0)
    for kind in planted:
        is_planted, likely = truth.kind == kind, scores[kind] > 0.5
        table.loc[kind, "planted"] = is_planted.sum()
        table.loc[kind, "above 0.5"] = likely.sum()
        table.loc[kind, "of them planted"] = (likely & is_planted).sum()
        table.loc[kind, "told apart"] = (first[is_planted] == kind).mean()
    said = listed[listed.finding == WRONG_LABEL].set_index("id").detail
    wrong = truth[truth.kind == WRONG_LABEL].join(said, how="inner")
    table.loc[WRONG_LABEL, "true label suggested"] = np.mean(
        [f"suggest {rows.task.classes[row.label]} (" in row.detail for row in wrong.itertuples()]
    )
    for condition in sorted(set(truth.damage) - {""}):
        own = truth.damage.isin(["", condition])
        area = roc_auc_score(truth.damage[own] == condition, scores[DAMAGED_INPUT][own])
        table.loc[condition, "AUROC"] = area
        found = scores[DAMAGED_INPUT][truth.damage == condition] > 0.5
        table.loc[condition, ["planted", "of them planted"]] = len(found), found.sum()
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cleanlab", action="store_true")
    arguments = parser.parse_args()
    project = Project.open(arguments.project)
    clean, damaged = extracted_rows(project)
    shown = default_damage(Index.open(project, TRAINING_INDEX).rows.modalities)
    learnt = {condition: own for condition, own in damaged.items() if str(condition) in shown}
    layouts, tables = feature_layouts(project), []
    print(
        f"{len(clean):,} rows as they are.",
        tally(audit_rows(clean, learnt, TrainSettings(), layouts)),
    )
    for seed in range(arguments.seed, arguments.seed + arguments.repeats):
        rows, truth = plant(clean, damaged, layouts, np.random.default_rng(seed))
        # A planted row's own copies would show the audit what was done to it.
        untouched = truth.index[truth.kind == ""]
        copies = {
            condition: own.take(np.flatnonzero(np.isin(own.ids, untouched)))
            for condition, own in learnt.items()
        }
        started = time.process_time()
        findings = list(audit_rows(rows, copies, TrainSettings(), layouts).ranked())
        print(f"audited {len(rows):,} rows in {time.process_time() - started:.1f} CPU seconds")
        tables.append(judge(rows, truth, findings, arguments.cleanlab))
    print(pd.concat(tables).groupby(level=0, sort=False).mean().round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
