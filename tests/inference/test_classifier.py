"""The classifier on arrays."""

import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from support.projects import run
from support.synthetic import blobs
from trustfuse import Classifier, UserError
from trustfuse.inference.classifier import encode_labels, latents_of, split

TRAIN, TEST = blobs(300, draw=1), blobs(200)
X, NEW = TRAIN.latents.values, TEST.latents.values


def quick(**settings):
    return Classifier("concat", options={"epochs": 5}, settings={"trials": 1, **settings})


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
        data = split(task, latents_of(X), targets, np.arange(300) // 5, 0.5, seed)
        parts = (data.train, data.validation, data.calibration)
        assert sum(len(set(part.groups)) for part in parts) == 60
        assert sum(map(len, parts)) == 270 and set(data.train.targets) == {0, 1, 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quick().fit(X["text"], TRAIN.targets), "dict of arrays"),
        (lambda: quick().fit(X | {"text": X["text"][1:]}, TRAIN.targets), "differ in their"),
        (lambda: quick().fit(X, TRAIN.targets[1:]), "so must y"),
        (lambda: quick().fit(X, X["text"][:, 0]), "names or whole numbers"),
        (lambda: quick().fit(X, TRAIN.targets, groups=np.zeros(300)), "too few"),
        (lambda: quick(max_eror=1).fit(X, TRAIN.targets), "^settings: .* mean 'max_error'"),
        (lambda: quick().fit(X, TRAIN.targets).predict({"txt": NEW["text"]}), "mean 'text'"),
        (lambda: quick().fit(X, TRAIN.targets).predict({"text": NEW["image"]}), "8 features"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_predicting_before_fitting_raises_scikit_learns_error():
    with pytest.raises(NotFittedError):
        quick().predict(NEW)


def test_the_package_and_its_commands_import_nothing_heavy(tmp_path):
    code = "import sys, trustfuse.cli.main; print({'numpy', 'torch'} & set(sys.modules))"
    assert run(tmp_path, sys.executable, "-c", code).strip() == "set()"
