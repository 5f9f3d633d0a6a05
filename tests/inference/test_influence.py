import numpy as np
import pytest

from trustfuse import Classifier


@pytest.mark.parametrize("multilabel", [False, True])
def test_influence_is_what_the_answer_loses_without_that_input(multilabel):
    rng = np.random.default_rng(0)
    X = {"useful": rng.normal(size=(300, 2)), "noise": rng.normal(size=(300, 4))}
    X["noise"][:10] = np.nan
    y = (X["useful"] > 0).astype(int) if multilabel else X["useful"][:, 0] > 0
    model = Classifier().fit(X, y)
    table = model.decide(X)
    assert table["influence_useful"].mean() > 0.3 > 0.06 > table["influence_noise"].abs().mean()
    assert not table["influence_noise"][:10].any()
    rest, said = model.predict_proba({"noise": X["noise"]}), model.predict(X)
    probs = model.predict_proba(X)
    if multilabel:
        moves = np.where(said, probs - rest, rest - probs)
        expected = moves[np.arange(300), np.abs(moves).argmax(axis=1)]
    else:
        expected = table["confidence"] - rest[np.arange(300), said.astype(int)]
    np.testing.assert_allclose(table["influence_useful"], expected, atol=1e-5)
