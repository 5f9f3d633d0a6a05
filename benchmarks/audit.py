"""Plant four kinds of fault in an extracted project's rows, and see how well `audit` finds them.

    python benchmarks/audit.py PROJECT [--repeats 3]

Each kind goes into 5% of the rows. Damage is drawn from the conditions under `extract.damage`; the
audit learns only from those that a new project would list. Needs `pip install cleanlab`.
"""

import argparse
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from trustfuse.audit.findings import (
    DAMAGED_INPUT,
    DUPLICATE,
    KINDS,
    MISMATCHED_PAIR,
    WRONG_LABEL,
    Finding,
    audit_rows,
)
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import Examples
from trustfuse.core.project import TRAINING_INDEX, Project
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.pipeline.audit import extracted_rows
from trustfuse.pipeline.scaffold import default_damage
from trustfuse.store.index import Index

SHARE = 0.05
COPY_NOISE = 0.05
"""Of each feature's deviation: copies are not exact, and keep no group that gives them away."""
CLEANLAB_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def plant(
    clean: Examples, damaged: Mapping[Condition, Examples], rng: np.random.Generator
) -> tuple[Examples, pd.DataFrame]:
    """The rows with faults, and each one's `kind`, damage and true label."""
    count = round(SHARE * len(clean))
    places = {c: pd.Index(own.ids).get_indexer(clean.ids) for c, own in damaged.items()}
    spoilt = rng.choice(np.flatnonzero(next(iter(places.values())) >= 0), count, replace=False)
    others = rng.permutation(np.setdiff1d(np.arange(len(clean)), spoilt))
    mislabelled, mismatched, copied, donors = others[: 4 * count].reshape(4, count)
    rows = clean.take(np.concatenate([np.arange(len(clean)), copied]))
    copies, values = np.arange(len(clean), len(rows)), rows.latents.values
    truth = pd.DataFrame({"kind": "", "damage": "", "label": rows.targets.copy()})
    for kind, members in zip(KINDS, (mislabelled, mismatched, spoilt, copies), strict=True):
        truth.loc[members, "kind"] = kind
    truth.loc[copied, "kind"] = DUPLICATE

    classes = len(rows.task.classes)
    rows.targets[mislabelled] += rng.integers(1, classes, count)
    rows.targets[mislabelled] %= classes
    for row, donor in zip(mismatched, donors, strict=True):
        matrix = values[rng.choice(list(values))]
        matrix[row] = matrix[donor]
    for turn, row in enumerate(spoilt):
        condition = list(damaged)[turn % len(damaged)]
        source = damaged[condition].latents.values[condition.modality]
        values[condition.modality][row] = source[places[condition][[row]]][0]
        truth.loc[row, "damage"] = str(condition)
    for matrix in values.values():
        matrix[copies] += COPY_NOISE * matrix.std(axis=0) * rng.normal(size=matrix[copies].shape)
    ids = np.concatenate([clean.ids, [f"copy {number}" for number in copies]])
    groups = np.concatenate([clean.groups, -1 - np.arange(count)])
    return replace(rows, ids=ids, groups=groups), truth.set_index(ids)


def cleanlab_scores(rows: Examples) -> dict[str, np.ndarray]:
    """On the out-of-fold probabilities of the logistic regression with the best likelihood."""
    features = StandardScaler().fit_transform(np.hstack(list(rows.latents.values.values())))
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


def judge(rows: Examples, truth: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    """Each kind against all other rows, the other faults included. An unlisted row scores 0."""
    listed = pd.DataFrame(findings)
    scores = listed.pivot(index="id", columns="finding", values="score")
    scores = scores.reindex(index=truth.index, columns=KINDS).fillna(0)
    tests = {kind: (truth.kind == kind, scores[kind]) for kind in KINDS}
    tests |= {name: (truth.kind == WRONG_LABEL, s) for name, s in cleanlab_scores(rows).items()}
    table = pd.DataFrame(
        {
            name: {"AUROC": roc_auc_score(*pair), "precision": average_precision_score(*pair)}
            for name, pair in tests.items()
        }
    ).T
    first = scores.idxmax(axis=1).where(scores.max(axis=1) > 0)
    for kind in (WRONG_LABEL, MISMATCHED_PAIR, DAMAGED_INPUT, DUPLICATE):
        table.loc[kind, "told apart"] = (first[truth.kind == kind] == kind).mean()
    said = listed[listed.finding == WRONG_LABEL].set_index("id").detail
    wrong = truth[truth.kind == WRONG_LABEL].join(said, how="inner")
    table.loc[WRONG_LABEL, "true label suggested"] = np.mean(
        [f"suggest {rows.task.classes[row.label]} (" in row.detail for row in wrong.itertuples()]
    )
    for condition in sorted(set(truth.damage) - {""}):
        own = truth.damage.isin(["", condition])
        area = roc_auc_score(truth.damage[own] == condition, scores[DAMAGED_INPUT][own])
        table.loc[condition, "AUROC"] = area
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    project = Project.open(arguments.project)
    clean, damaged = extracted_rows(project)
    shown = default_damage(Index.open(project, TRAINING_INDEX).rows.modalities)
    tables = []
    for seed in range(arguments.seed, arguments.seed + arguments.repeats):
        rows, truth = plant(clean, damaged, np.random.default_rng(seed))
        # A planted row's own copies would show the audit what was done to it.
        untouched = truth.index[truth.kind == ""]
        copies = {
            condition: own.take(np.flatnonzero(np.isin(own.ids, untouched)))
            for condition, own in damaged.items()
            if str(condition) in shown
        }
        started = time.process_time()
        findings = list(audit_rows(rows, copies, TrainSettings()).ranked())
        print(f"audited {len(rows):,} rows in {time.process_time() - started:.1f} CPU seconds")
        tables.append(judge(rows, truth, findings))
    print(pd.concat(tables).groupby(level=0, sort=False).mean().round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
