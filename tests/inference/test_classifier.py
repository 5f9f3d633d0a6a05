"""The classifier on a table or a dict of arrays."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from support.projects import run
from support.synthetic import blobs
from trustfuse import Classifier, UserError
from trustfuse.inference.classifier import encode_labels, split
from trustfuse.inference.features import ColumnLayout

TRAIN, TEST = blobs(300, draw=1), blobs(200)
X, NEW = TRAIN.latents.values, TEST.latents.values


IMAGE, TEXT = [f"i{n}" for n in range(12)], [f"t{n}" for n in range(8)]
FRAME = pd.DataFrame(np.hstack([X["image"], X["text"]]), columns=IMAGE + TEXT)
BY_NAME = {"image": IMAGE, "text": TEXT}
Y = TRAIN.targets


def quick(modalities=None, **settings):
    settings = {"trials": 1, **settings}
    return Classifier("concat", modalities=modalities, options={"epochs": 5}, settings=settings)


def reloaded(fitted, folder):
    fitted.save(folder)
    return Classifier.load(folder)


@pytest.fixture(scope="module")
def from_dict():
    return quick().fit(X, Y).predict_proba(X)


def test_repeated_rows_are_not_taken_for_proof():
    rows, new = (blobs(count, noise=4, draw=draw) for count, draw in ((150, 1), (600, 2)))
    repeated = rows.take(np.random.default_rng(0).permutation(900) % 150)
    fitted = Classifier().fit(repeated.latents.values, repeated.targets)
    assert fitted.model_.cross_validated and fitted.model_.held_out is None
    accuracy = fitted.score(new.latents.values, new.targets)
    assert fitted.model_.record["validation"]["accuracy"] < accuracy + 0.1 < 0.9
    accepted = fitted.decide(new.latents.values)["decision"] == "accept"
    wrong = fitted.predict(new.latents.values) != new.targets
    assert (wrong & accepted).sum() <= 0.1 * accepted.sum()


def test_equal_rows_join_their_groups_and_absent_ones_join_nothing():
    rows = TRAIN.take(np.r_[0:100, 0:50, 100:150])
    values = {name: matrix.copy() for name, matrix in rows.latents.values.items()}
    values["image"][[0, 100], 0] = 0.0, -0.0
    for matrix in values.values():
        matrix[[51, 53]] = np.nan
    latents = ColumnLayout.of(values, None).read(values)
    data = split(rows.task, latents, rows.targets, np.arange(200) // 2, 0.3, seed=0)
    splits = (data.train, data.validation, data.calibration)
    unit = {int(i): group for s in splits for i, group in zip(s.ids, s.groups, strict=True)}
    assert all(unit[row] == unit[row + 100] == unit[row ^ 1] for row in range(50))
    assert len(set(unit.values())) == sum(len(set(s.groups)) for s in splits) == 75


def test_held_out_asks_for_the_exact_way():
    assert not quick().set_params(held_out=0.4).fit(X, Y).model_.cross_validated


def test_the_default_is_trust_and_labels_come_back_as_given():
    names = np.array([30, 4, 100])
    fitted = Classifier().fit(X, names[TRAIN.targets])
    assert fitted.model_.record["head"] == "trust" and list(fitted.classes_) == [4, 30, 100]
    assert fitted.score(NEW, names[TEST.targets]) > 0.95
    table = fitted.decide(NEW)
    np.testing.assert_array_equal(table[["p_4", "p_30", "p_100"]], fitted.predict_proba(NEW))
    assert (table["decision"] == "accept").mean() > 0.8


def test_it_predicts_the_same_after_saving_and_after_cloning(tmp_path):
    fitted = quick(max_error=0.2).fit(X, [f"c{k}" for k in TRAIN.targets])
    fitted.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    assert loaded.get_params() == fitted.get_params()
    assert loaded.decide(NEW).equals(fitted.decide(NEW))
    again = clone(loaded).fit(X, [f"c{k}" for k in TRAIN.targets])
    np.testing.assert_array_equal(again.predict(NEW), loaded.predict(NEW))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_a_row_of_nan_or_a_key_left_out_is_an_absent_modality():
    fitted = quick().fit(X, TRAIN.targets)
    blank = fitted.decide({"image": np.full((200, 12), np.nan), "text": NEW["text"]})
    assert blank.equals(fitted.decide({"text": NEW["text"]}))
    assert blank["reason"].str.contains("image is missing").all()


def test_a_multi_label_task_gives_a_matrix_and_joined_names():
    train, test = (blobs(400, multilabel=True, noise=0.2, draw=draw) for draw in (1, 0))
    fitted = quick().set_params(options={"epochs": 30}).fit(train.latents.values, train.targets)
    assert (fitted.predict(test.latents.values) == test.targets).mean() > 0.95
    assert {"", "0|2"} <= set(fitted.decide(test.latents.values)["prediction"])


def test_no_group_is_split_no_row_unlabelled_and_train_has_every_class():
    labels = [
        None if row % 10 == 0 else "rare" if row == 7 else row % 2 * "x" for row in range(300)
    ]
    _, task, targets = encode_labels(labels)
    for seed in range(10):
        data = split(task, ColumnLayout().read(X), targets, np.arange(300) // 5, 0.5, seed)
        parts = (data.train, data.validation, data.calibration)
        assert sum(len(set(part.groups)) for part in parts) == 60
        assert sum(map(len, parts)) == 270 and set(data.train.targets) == {0, 1, 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quick().fit(X, Y).predict(FRAME), "fitted on a dict"),
        (lambda: quick(BY_NAME).fit(X, Y), "X is a dict"),
        (lambda: quick(BY_NAME).fit(FRAME.to_numpy(), Y), "X has no column names"),
        (lambda: quick({"a": ["i00"]}).fit(FRAME, Y), "mean 'i0'"),
        (lambda: quick({"a": [20]}).fit(FRAME, Y), "from 0 to 19"),
        (lambda: quick({"a": slice(20, 30)}).fit(FRAME, Y), "selects none"),
        (lambda: quick({"a": slice(5), "b": [4]}).fit(FRAME, Y), "'i4' more than once"),
        (lambda: quick().fit(FRAME.assign(city="Oslo"), Y), "'city' of X .* OneHotEncoder"),
        (lambda: quick().fit(FRAME.assign(day=pd.Timestamp(0)), Y), "'day' of X does not hold"),
        (lambda: quick().fit(pl.from_pandas(FRAME.assign(city="Oslo")), Y), "'city' of X"),
        (lambda: quick().fit({"a": FRAME.assign(city="Oslo")}, Y), r"'city' of X\['a'\]"),
        (lambda: quick().fit(FRAME.assign(big=1e300), Y), "'big' of X .* too large"),
        (lambda: quick().fit(X, np.arange(300) * 7), "continuous.* Bin it"),
        (lambda: quick().fit(X | {"text": X["text"][1:]}, TRAIN.targets), "differ in their"),
        (lambda: quick().fit(X, TRAIN.targets[1:]), "so must y"),
        (lambda: quick().fit(X, X["text"][:, 0]), "continuous.* Bin it"),
        (lambda: quick().fit(X, TRAIN.targets, groups=np.zeros(300)), "too few"),
        (lambda: quick(max_eror=1).fit(X, TRAIN.targets), "^settings: .* mean 'max_error'"),
        (lambda: quick().fit(X, TRAIN.targets).predict({"txt": NEW["text"]}), "mean 'text'"),
        (lambda: quick().fit(X, TRAIN.targets).predict({"text": NEW["image"]}), "8 features"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize(
    ("table", "modalities"),
    [
        (FRAME, BY_NAME),
        (FRAME[TEXT + IMAGE].assign(id="unused"), {"image": FRAME.columns[:12], "text": TEXT}),
        (FRAME, {"image": slice("i0", "i11"), "text": FRAME.columns.str.startswith("t")}),
        (FRAME.to_numpy(), {"image": slice(12), "text": np.arange(12, 20)}),
        (sparse.coo_array(FRAME), {"image": [0, slice(1, 12)], "text": range(-8, 0)}),
        (FRAME.astype("Float32"), BY_NAME),
        (pl.from_pandas(FRAME), BY_NAME),
    ],
)
def test_one_table_gives_what_the_dict_gives(table, modalities, from_dict, tmp_path):
    fitted = quick(modalities).fit(table, Y)
    loaded = reloaded(fitted, tmp_path)
    for model in (fitted, loaded, pickle.loads(pickle.dumps(fitted)), clone(loaded).fit(table, Y)):
        np.testing.assert_array_equal(model.predict_proba(table), from_dict)
        np.testing.assert_array_equal(model.predict_proba(X), from_dict)
        assert model.n_features_in_ == table.shape[1]
        assert list(getattr(model, "feature_names_in_", [])) == list(getattr(table, "columns", []))


@pytest.mark.parametrize("in_dict", [True, False])
@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(FRAME.to_numpy())])
def test_reordered_or_other_columns_are_refused_also_after_loading(frame, in_dict, tmp_path):
    def given(table):
        return {"all": table} if in_dict else table

    fitted = quick().fit(given(frame), Y)
    for model in (fitted, reloaded(fitted, tmp_path)):
        assert model.score(given(frame), Y) > 0.9
        for wrong in (frame.iloc[:, ::-1], frame.rename(columns={"i3": "other", 3: 99})):
            with pytest.raises(UserError, match=r"same order|unseen at fit time"):
                model.predict(given(wrong))


def test_a_null_is_the_same_as_nan_in_features_labels_and_groups():
    frame = FRAME.assign(count=np.where(np.arange(300) % 7, Y, np.nan))
    frame.loc[::9, TEXT] = np.nan
    labels = [None if row % 10 == 0 else int(label) for row, label in enumerate(Y)]
    groups = [None if row % 11 == 0 else 2**60 + row // 3 for row in range(300)]
    model = quick({"image": [*IMAGE, "count"], "text": TEXT})
    expected = clone(model).fit(frame, labels, groups).decide(frame)
    assert "p_0" in expected and "text is missing" in expected["reason"][9]
    nullable = frame.astype("Float32").astype({"count": "Int64"})
    for table, series in (
        (nullable, lambda values: pd.Series(values, dtype="Int64")),
        (nullable.astype(object), lambda values: pd.Series(values, dtype="int64[pyarrow]")),
        (pl.from_pandas(nullable), pl.Series),
    ):
        found = clone(model).fit(table, series(labels), series(groups)).decide(table)
        pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        (FRAME.convert_dtypes(), pd.Series(Y, dtype="Int64")),
        (FRAME, pd.Series(Y).astype("string").astype("category")),
        (pl.from_pandas(FRAME), pl.Series(Y).cast(pl.String)),
    ],
)
def test_it_is_cross_validated(table, labels):
    assert cross_val_score(quick(BY_NAME), table, labels, cv=2, error_score="raise").min() > 0.9
    probs = cross_val_predict(quick(BY_NAME), table, labels, cv=2, method="predict_proba")
    assert (probs.argmax(axis=1) == Y).mean() > 0.9


def test_with_metadata_routing_the_groups_reach_fit():
    options = {"cv": GroupKFold(2), "params": {"groups": np.arange(300) % 2}}
    routing = sklearn.config_context(enable_metadata_routing=True)
    with routing, pytest.raises(UserError, match="in 1 groups are too few"):
        cross_val_score(quick(), FRAME, Y, error_score="raise", **options)


@pytest.mark.slow
def test_a_grid_search_with_groups_runs_in_two_processes_and_its_best_is_saved(tmp_path):
    grid = {"options": [{"epochs": epochs} for epochs in np.array([1, 10])]}
    search = GridSearchCV(quick(BY_NAME), grid, cv=GroupKFold(2), n_jobs=2, error_score="raise")
    search.fit(FRAME, Y, groups=np.arange(300) // 5)
    assert search.best_score_ > 0.9
    loaded = reloaded(search.best_estimator_, tmp_path)
    assert loaded.get_params() == search.best_estimator_.get_params()


def test_the_default_head_follows_a_column_transformer_that_gives_a_sparse_matrix():
    table = pd.DataFrame(
        {"shop": [f"s{row % 9}" for row in range(300)], "note": [f"kind{k} thing" for k in Y]}
    )
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), (TfidfVectorizer(), "note"))
    assert sparse.issparse(columns.fit_transform(table))
    head = Classifier(modalities={"shop": slice(9), "note": slice(9, None)})
    pipeline = pickle.loads(pickle.dumps(make_pipeline(columns, head).fit(table, Y)))
    assert pipeline.score(table, Y) > 0.95


def test_a_class_named_only_among_the_saved_arguments_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "named_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    quick().fit(X, Y).set_params(method="named_module.Head").save(tmp_path)
    manifest = json.loads((tmp_path / "models.json").read_text())
    assert manifest["origin"]["classifier"]["method"] == "named_module.Head"
    Classifier.load(tmp_path).fit(X, Y)
    assert "named_module" not in sys.modules


@pytest.mark.slow
def test_it_passes_scikit_learns_estimator_checks():
    model = quick().set_params(options={"epochs": 20, "learning_rate": 0.02})
    known = {"check_classifiers_multilabel_output_format_predict": "Labels are always int8."}
    check_estimator(model, expected_failed_checks=known, on_skip=None)
    check_dataframe_column_names_consistency("Classifier", model)


def test_predicting_before_fitting_raises_scikit_learns_error():
    with pytest.raises(NotFittedError):
        quick().predict(NEW)


def test_the_package_and_its_commands_import_nothing_heavy(tmp_path):
    code = "import sys, trustfuse.cli.main; print({'numpy', 'torch'} & set(sys.modules))"
    assert run(tmp_path, sys.executable, "-c", code).strip() == "set()"
