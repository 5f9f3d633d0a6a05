import numpy as np
import pytest

from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.samples import Source
from trustfuse.extract.encoder import ENCODERS
from trustfuse.extract.encoders.series import summarise
from trustfuse.extract.runtime.devices import Device


def encode(kind, values):
    network = ENCODERS.load(kind)().load(None, Device())
    return network.encode([network.view(Source(value=value)) for value in values])


def test_numbers_pass_through_and_a_blank_is_nan_with_an_indicator():
    features = encode("numeric", [(1.5, None), (np.inf, "red")])
    np.testing.assert_array_equal(features[:, :4], [[1.5, np.nan, 0, 1], [np.nan, 0, 1, 0]])
    assert features[:, 4:].sum(1).tolist() == [0, 2]
    assert features.dtype == np.float32


def test_categories_differ_by_word_and_column_but_not_by_case_or_batch():
    features = encode("numeric", [(f"town {n}", "x") for n in range(50)] + [("x", "town 7")])
    assert len(np.unique(features, axis=0)) == 51
    np.testing.assert_array_equal(encode("numeric", [(" Town 7", "X")])[0], features[7])


def test_a_sine_has_its_known_summaries():
    wave = 3 + 2 * np.sin(2 * np.pi * np.arange(640) / 32)
    (summary,) = summarise(wave[:, None])
    np.testing.assert_allclose(summary[[0, 1, 2, 5, 8]], [3, np.sqrt(2), 1, 3, 5], atol=1e-9)
    strongest, mean_frequency, *octaves = summary[-10:]
    np.testing.assert_allclose([strongest, mean_frequency, max(octaves)], [1 / 32, 1 / 32, 1])


@pytest.mark.filterwarnings("error")
def test_a_series_of_any_length_or_with_gaps_gives_finite_features_of_one_width():
    series = [np.random.default_rng(0).normal(size=(length, 3)) for length in (1, 2, 7, 500)]
    series[2][:, 0] = np.nan
    series[3][10:20] = np.nan
    features = encode("series", series)
    assert features.shape == (4, 3 * 31)
    assert np.isfinite(features).all()


def test_features_pass_through_as_a_vector():
    features = encode("features", [np.array([1, 17572], np.uint16), np.array([[0.25, np.inf]])])
    np.testing.assert_array_equal(features, [[1, 17572], [0.25, np.nan]])
    with pytest.raises(UnreadableInputError, match="must be a vector"):
        encode("features", [np.ones((4, 4))])


@pytest.mark.parametrize("kind", ["features", "series"])
def test_rows_of_different_widths_are_refused(kind):
    with pytest.raises(UserError, match=r"have 2 \w+ and others 3"):
        encode(kind, [np.ones((1, 2)), np.ones((1, 3))])


@pytest.mark.parametrize(
    ("kind", "options"), [("numeric", {"checkpoint": "a"}), ("image", {"value_range": [9, 1]})]
)
def test_senseless_options_are_refused_by_key(kind, options):
    with pytest.raises(UserError, match=f"encoder.{next(iter(options))}"):
        ENCODERS.load(kind).parse(options, "encoder")
