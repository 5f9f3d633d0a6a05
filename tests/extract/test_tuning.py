import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import max_pool2d, scaled_dot_product_attention

from trustfuse.extract.acceleration.attention import attention, speed_up_attention
from trustfuse.extract.acceleration.integer_convolution import IntegerConv
from trustfuse.extract.acceleration.integers import quantise
from trustfuse.extract.acceleration.stems import HalvingPool
from trustfuse.extract.acceleration.text import length_batches
from trustfuse.extract.acceleration.vision import tune_vision
from trustfuse.extract.acceleration.windows import Windows
from trustfuse.extract.acceleration.winograd import WinogradConv
from trustfuse.extract.runtime.devices import Device

needs_vnni = pytest.mark.skipif(not Device().with_int8().int8, reason="the processor has no VNNI")


def with_trained_statistics(model):
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.running_mean, module.bias.data):
                values.normal_(0, 0.2)
            for values in (module.running_var, module.weight.data):
                values.uniform_(0.5, 1.5)
    return model


@torch.no_grad()
def tuned_and_plain(model, size, int8=False):
    plain = copy.deepcopy(with_trained_statistics(model)).eval()
    images, whole = torch.randn(3, 3, size, size), nn.Sequential(model)
    tune_vision(whole, Device(int8=int8), lambda: whole(images[:1]))
    return whole, whole(images.contiguous(memory_format=torch.channels_last)), plain(images)


@pytest.mark.parametrize("tile", [4, 7])
@pytest.mark.parametrize("size", [(1, 1), (7, 7), (14, 9), (28, 28)])
@torch.no_grad()
def test_winograd_equals_the_convolution(tile, size):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(5, 3, 3, padding=1), torch.randn(2, 5, *size)
    torch.testing.assert_close(WinogradConv(conv, tile)(x), conv(x), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["resnet26", "mobilenetv3_small_050", "regnety_002"])
def test_batch_norm_is_folded_away_and_the_features_stay(name):
    model = timm.create_model(name, num_classes=0)
    model, tuned, plain = tuned_and_plain(model, 96)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    assert (tuned - plain).norm() < 1e-4 * plain.norm()


def test_a_model_that_folding_would_change_is_left_alone():
    class Bypass(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

        def forward(self, x):
            hidden = self.conv(x)
            return (self.norm(hidden) + hidden).flatten(1)

    torch.testing.assert_close(*tuned_and_plain(Bypass(), 8)[1:])


@pytest.mark.parametrize("read_again", [False, True])
def test_a_shortcut_is_overwritten_only_when_nothing_reads_it_later(read_again):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (
                nn.Sequential(nn.Conv2d(width, 4, 3, padding=1), nn.BatchNorm2d(4))
                for width in (3, 4)
            )
            self.third, self.relu = nn.Conv2d(4, 4, 1), nn.ReLU()

        def forward(self, x):
            shortcut = self.first(x)
            out = self.relu(self.third(self.second(shortcut)) + shortcut)
            return out * shortcut if read_again else out

    model, tuned, plain = tuned_and_plain(Residual(), 8)
    torch.testing.assert_close(tuned, plain)
    if Device().has_onednn:
        assert any(getattr(layer, "overwrites", False) for layer in model.modules()) != read_again


@needs_vnni
@torch.no_grad()
def test_integer_layers_survive_an_outlying_channel_and_no_row_depends_on_its_batch():
    torch.manual_seed(0)
    layer, rows = nn.Linear(256, 128), torch.randn(40, 256)
    rows[:, 3] *= 50
    rows[5] *= 1000
    expected = layer(rows)
    quantise(layer, lambda: layer(rows[:4]))
    errors = (layer(rows) - expected).norm(dim=1) / expected.norm(dim=1)
    assert 1e-4 < errors.min() <= errors.max() < 0.03
    torch.testing.assert_close(layer(rows[:2]), layer(rows)[:2])


@needs_vnni
@torch.no_grad()
def test_layers_that_once_shared_an_input_still_read_their_own():
    torch.manual_seed(0)
    pair, rows = nn.ModuleList(nn.Linear(128, 128) for _ in range(2)), torch.randn(2, 9, 128)
    expected = [layer(x) for layer, x in zip(pair, rows, strict=True)]
    first = rows[0]
    quantise(pair, lambda: [layer(first) for layer in pair])
    found = [layer(x) for layer, x in zip(pair, rows, strict=True)]
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0)


@needs_vnni
@pytest.mark.parametrize("name", ["resnet18", "resnet26d", "regnety_002"])
@torch.no_grad()
def test_integer_convolutions_keep_the_features_and_no_row_depends_on_its_batch(name):
    model, tuned, plain = tuned_and_plain(timm.create_model(name, num_classes=0), 96, int8=True)
    assert any(isinstance(layer, IntegerConv) for layer in model.modules())
    assert 1e-4 < (tuned - plain).norm() / plain.norm() < 0.05
    images = torch.randn(3, 3, 96, 96)
    images[1] *= 10
    torch.testing.assert_close(model(images[:1]), model(images)[:1], atol=0.02, rtol=0.02)


@pytest.mark.parametrize(("taps", "margin"), [(7, 3), (3, 1), (3, 0), (4, 1), (2, 0), (1, 0)])
@pytest.mark.parametrize("size", [8, 9])
def test_a_first_layer_on_pairs_of_pixels_equals_the_convolution(taps, margin, size):
    stem = nn.Sequential(nn.Conv2d(3, 4, taps, 2, margin), nn.BatchNorm2d(4))
    torch.testing.assert_close(*tuned_and_plain(stem, size)[1:])


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooling_by_bits_equals_max_pooling(size, dtype):
    torch.manual_seed(0)
    x = torch.randn(2, 3, *size, dtype=dtype).relu()
    assert HalvingPool()(x).equal(max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("length", [1, 5, 300])
@pytest.mark.parametrize("given", ["nothing", "mask", "bias", "scale", "causal", "grouped"])
def test_attention_by_products_equals_the_fused_kernel(length, given):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 4, length, 8)
    options = {
        "mask": {"attn_mask": (torch.arange(length) % 3 == 0).expand(2, 1, 1, -1)},
        "bias": {"attn_mask": torch.randn(4, length, length)},
        "scale": {"scale": 1.0},
        "causal": {"is_causal": True},
        "grouped": {"enable_gqa": True},
    }.get(given, {})
    if given == "grouped":
        key, value = key[:, :2], value[:, :2]
    expected = scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(attention(query, key, value, **options), expected)


@torch.no_grad()
def test_a_transformer_leaves_the_fused_kernel_and_keeps_its_features():
    model = timm.create_model("vit_tiny_patch16_224", depth=2, img_size=32).eval()
    expected = model(images := torch.randn(2, 3, 32, 32))
    speed_up_attention(model)
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(model(images), expected)
    called = {event.key for event in profile.key_averages()}
    assert "aten::bmm" in called and "aten::scaled_dot_product_attention" not in called


def test_texts_are_batched_by_length_within_the_budget():
    batches = length_batches(np.array([3, 50, 4, 10, 9, 3]), tokens=20)
    assert [batch.tolist() for batch in batches] == [[1], [3, 4], [2, 0, 5]]


def test_a_slice_of_texts_keeps_their_windows():
    part = Windows.of([[[1]], [[2, 3], [4]], [[5, 6, 7]], [[8]]])[1:3]
    ids, mask = part.padded(np.array([2, 1]), padding=0)
    assert (part.counts.tolist(), ids.tolist()) == ([2, 1], [[5, 6, 7], [4, 0, 0]])
    assert mask.sum(dim=1).tolist() == [3, 1]
