"""The default model's accuracy beside scikit-learn's, on the same rows.

    python benchmarks/accuracy.py PROJECT... [--resplits 5 | --folds COLUMN] [--option trees=false]

By default there is one split, the project's own. `--folds` tests on each value of a column of its
table in turn. The peers are boosted trees on the table columns, and a logistic regression on
those trees' and on TF-IDF models' out-of-fold probabilities. All learn from every other row.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from resplits import dealt, own_split, resplits
from ruamel.yaml import YAML
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from trustfuse.core import process
from trustfuse.core.latents import Examples, TrainingData
from trustfuse.core.project import Project
from trustfuse.data.loading import load_samples
from trustfuse.data.media.texts import read_text
from trustfuse.evaluate.metrics import separation
from trustfuse.evaluate.perturbations import shuffle
from trustfuse.fuse.metrics import accuracy, auroc
from trustfuse.fuse.training.folds import joined
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.fuse.training.train import train_method


def raw_table(project: Project) -> tuple[pd.DataFrame, list[str]]:
    """The cells as the project reads them, by row id, and which columns are texts."""
    samples, columns = load_samples(project.params.data, project.root), {}
    for name, kind in samples.modalities.items():
        inputs = [row.inputs[name] for row in samples.rows]
        if kind == "text":
            columns[name] = [" ".join(map(read_text, sources)) for sources in inputs]
        elif kind == "numeric":
            cells = pd.DataFrame([sources[0].value if sources else () for sources in inputs])
            columns |= {f"{name} {number}": cells[number].to_numpy() for number in cells}
    texts = [name for name, kind in samples.modalities.items() if kind == "text"]
    return pd.DataFrame(columns, [row.id for row in samples.rows]), texts


def peers(
    table: pd.DataFrame, texts: list[str], train: Examples, test: Examples
) -> Iterator[tuple[str, np.ndarray]]:
    models = {}
    if columns := [name for name in table if name not in texts]:
        words = [name for name in columns if not pd.api.types.is_numeric_dtype(table[name])]
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        numbers = [name for name in columns if name not in words]
        cells = make_column_transformer((codes, words), ("passthrough", numbers))
        trees = HistGradientBoostingClassifier(categorical_features=list(range(len(words))) or None)
        models["boosting"] = make_pipeline(cells, trees)
    for name in texts:
        vectors = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        linear = LogisticRegression(C=10, max_iter=1000)
        models[name] = make_pipeline(make_column_transformer((vectors, name)), linear)
    found = {"boosting": models["boosting"]} if columns else {}
    if texts:
        folds = list(GroupKFold(5).split(train.ids, groups=train.groups))
        found["stacked"] = StackingClassifier(list(models.items()), cv=folds)
    for name, model in found.items():
        model.fit(table.loc[train.ids], train.targets)
        yield name, model.predict_proba(table.loc[test.ids])


def by_column(project: Project, column: str) -> Iterator[tuple[TrainingData, Examples]]:
    data, test = own_split(project)
    rows, section = joined(data.train, data.validation, data.calibration, test), project.params.data
    table = pd.read_csv(project.root / section["table"], dtype=str, index_col=section["id"])
    values = table[column][rows.ids].to_numpy()
    for value in np.unique(values):
        tested = np.unique(rows.groups[values == value])
        others = np.setdiff1d(rows.groups, tested)
        train = np.setdiff1d(others, np.r_[others[::8], others[1::8]])
        yield dealt(data, rows, [train, others[::8], others[1::8], tested])


def measure(folder: str, arguments: argparse.Namespace) -> pd.DataFrame:
    project, found = Project.open(folder), []
    options = dict(text.split("=") for text in arguments.option)
    options = {key: YAML(typ="safe").load(value) for key, value in options.items()}
    splits = resplits(project, arguments.resplits) if arguments.resplits else [own_split(project)]
    table, texts = raw_table(project)
    for data, test in by_column(project, arguments.folds) if arguments.folds else splits:
        started = time.perf_counter()
        (model,) = train_method("trust", options, data, TrainSettings(seeds=(0,)))
        seconds = time.perf_counter() - started
        true, mixed = (model.predict(rows.latents).mismatch for rows in shuffle(test, 0)[:2])
        own = {"mismatch AUROC": 100 * separation(true, mixed), "seconds": seconds}
        scored = [("trust", model.predict(test.latents).probs)]
        if not arguments.no_peers:
            scored += peers(
                table, texts, joined(data.train, data.validation, data.calibration), test
            )
        for name, probs in scored:
            scores = {f.__name__: 100 * f(probs, test.targets) for f in (accuracy, auroc)}
            found.append({"model": name, **scores, **(own if name == "trust" else {})})
    return pd.DataFrame(found).groupby("model", sort=False).mean().round(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="PROJECT", nargs="+")
    parser.add_argument("--resplits", type=int)
    parser.add_argument("--folds", metavar="COLUMN")
    parser.add_argument("--option", action="append", default=[], help="An option of trust.")
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    process.take_over()
    for each in given.folders:
        print(each, measure(each, given).to_string(na_rep=""), sep="\n", flush=True)
