from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.synthetic import blobs, with_values, without
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import FeatureLayout
from trustfuse.core.mismatching import NO_DONOR
from trustfuse.core.sampling import capped_rows
from trustfuse.evaluate.perturbations import (
    LATENT_CORRUPTIONS,
    damage_latents,
    donors_by_id,
    shuffle,
)

ROWS = blobs(400)


def damaged(rows, corruption, severity):
    return damage_latents(rows, Condition("text", corruption, severity), ROWS.latents, 0).latents


@pytest.mark.parametrize("corruption", LATENT_CORRUPTIONS)
def test_a_rows_damage_depends_on_neither_order_nor_batch(corruption):
    before = ROWS.latents.values["text"].copy()
    some = np.random.default_rng(0).permutation(len(ROWS))[:50]
    whole, part = (
        damaged(ROWS, corruption, 0.5).take(some),
        damaged(ROWS.take(some), corruption, 0.5),
    )
    assert not np.array_equal(part.values["text"], before[some])
    np.testing.assert_array_equal(part.values["text"], whole.values["text"])
    np.testing.assert_array_equal(part.present["text"], whole.present["text"])
    np.testing.assert_array_equal(ROWS.latents.values["text"], before)


def test_a_higher_missing_rate_drops_the_same_rows_and_more():
    mild, harsh = (~damaged(ROWS, "missing", rate).present["text"] for rate in (0.2, 0.8))
    assert (mild.mean(), harsh.mean()) == pytest.approx((0.2, 0.8), abs=0.06)
    assert harsh[mild].all()


def test_a_row_never_loses_its_last_modality():
    alone = np.arange(len(ROWS)) < 100
    kept = damaged(without(ROWS, "image", alone), "missing", 1).present["text"]
    np.testing.assert_array_equal(kept, alone)


def test_masking_zeroes_that_share_of_each_rows_features():
    zeros = damaged(ROWS, "mask", 0.25).values["text"] == 0
    assert set(zeros.sum(axis=1)) == {2}
    assert zeros.any(axis=0).all()


def test_latent_noise_scales_with_each_feature_and_leaves_blanks_blank():
    values = ROWS.latents.values["text"] * np.logspace(-3, 3, 8)
    values[0, 0] = np.nan
    rows = with_values(ROWS, "text", values)
    noisy = damage_latents(rows, Condition("text", "latent-noise", 2), rows.latents, 0)
    noise = noisy.latents.values["text"] - values
    assert np.isnan(noise).sum() == 1
    assert np.nanstd(noise, axis=0) == pytest.approx(2 * np.nanstd(values, axis=0), rel=0.15)


def test_the_capped_sample_does_not_depend_on_row_order():
    forwards, backwards = (ids[capped_rows(ids, 30, 0)] for ids in (ROWS.ids, ROWS.ids[::-1]))
    assert len(forwards) == 30
    assert set(forwards) == set(backwards)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=30))
def test_a_donor_is_never_of_the_rows_own_group(groups):
    groups = np.array(groups)
    donors = donors_by_id(np.arange(len(groups)), groups, seed=0)
    if len(set(groups)) == 1:
        assert (donors == NO_DONOR).all()
    else:
        assert (groups[donors] != groups).all()
    if 2 * np.bincount(groups).max() <= len(groups):
        assert sorted(donors) == list(range(len(groups)))


def test_shuffling_swaps_one_present_modality_for_a_strangers_in_any_row_order():
    rows = blobs(90, widths=(3, 3, 3))
    rows = replace(without(rows, "audio", np.arange(90) % 2 == 0), groups=np.arange(90) // 3)
    rows = without(rows, "text", np.arange(90) == 0)
    matched, shuffled, chosen = shuffle(rows, seed=0)
    assert matched.ids.tolist() == rows.ids[1:].tolist()
    _, backwards, _ = shuffle(rows.take(np.arange(90)[::-1]), seed=0)
    for number, (name, values) in enumerate(shuffled.latents.values.items()):
        present = matched.latents.present[name]
        source = (values[present, None] == matched.latents.values[name]).all(axis=2)
        assert source.any(axis=1).all()
        foreign = matched.groups[source.argmax(axis=1)] != matched.groups[present]
        np.testing.assert_array_equal(foreign, chosen[present] == number)
        np.testing.assert_array_equal(backwards.latents.values[name][::-1], values)


@pytest.mark.parametrize("how", ["latent-noise", "mask"])
def test_extra_features_leave_the_usual_damage_as_it_is_and_faint_noise_keeps_categories(how):
    rows, condition = blobs(200, widths=(10,)), Condition("image", how, 0.1)
    codes = np.random.default_rng(0).integers(1, 1 << 24, (200, 2))
    wider = with_values(
        rows, "image", np.hstack([rows.latents.values["image"], codes]).astype("f4")
    )
    layouts = {"image": FeatureLayout("numeric", extra=2)}
    found = damage_latents(wider, condition, wider.latents, 0, layouts).latents.values["image"]
    plain = damage_latents(rows, condition, rows.latents, 0).latents.values["image"]
    np.testing.assert_allclose(found[:, :10], plain, atol=1e-5)
    assert (found[:, 10:] == codes).mean() > 0.95
