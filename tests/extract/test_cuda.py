"""The real CUDA path against the CPU's float32. Skipped without a GPU."""

import io

import numpy as np
import pytest
import torch

from support import checkpoints
from support.media import clip_bytes, wav_bytes
from trustfuse.core.conditions import Condition
from trustfuse.core.samples import Source
from trustfuse.extract.damage import SeededCorruption
from trustfuse.extract.encoder import ENCODERS
from trustfuse.extract.encoders._probes import PROBE_TEXTS, probe_pictures, probe_sound
from trustfuse.extract.runtime import worker as worker_module
from trustfuse.extract.runtime.batches import Item
from trustfuse.extract.runtime.devices import Device
from trustfuse.extract.runtime.engine import cosines
from trustfuse.extract.runtime.worker import Worker
from trustfuse.extract.selection import EncoderSpec

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

DAMAGE = {"image": "gaussian:1", "video": "blur:2", "text": "word-mask:0.5", "audio": "noise:1"}
CASES = [
    ("image", checkpoints.tiny_timm, {}),
    *(
        ("image", checkpoints.tiny_timm, {"architecture": name, "side": 64})
        for name in ("resnet26d", "resnext26ts", "mobilenetv3_small_050", "densenet121", "vgg11_bn")
    ),
    ("image", checkpoints.tiny_vit, {}),
    ("image", checkpoints.tiny_joint, {}),
    ("text", checkpoints.tiny_bert, {}),
    ("text", checkpoints.tiny_joint, {}),
    ("text", checkpoints.tiny_joint, {"family": "Siglip"}),
    ("audio", checkpoints.tiny_wav2vec2, {}),
    ("audio", checkpoints.tiny_ast, {}),
    ("video", checkpoints.tiny_timm, {}),
    ("video", checkpoints.random_resnet3d, {}),
]


def inputs(kind):
    pictures = probe_pictures(3)
    if kind == "text":
        return [*PROBE_TEXTS, PROBE_TEXTS[3] * 3]
    if kind == "audio":
        return [wav_bytes(probe_sound(8000, seconds, 150), 8000) for seconds in (0.4, 2.5, 0.9)]
    if kind == "video":
        return [clip_bytes("mp4", [np.asarray(picture)] * 2) for picture in pictures]
    files = [io.BytesIO() for _ in pictures]
    for picture, file in zip(pictures, files, strict=True):
        picture.save(file, "JPEG")
    return [file.getvalue() for file in files]


def rows(worker, items):
    return {
        (damage, digest): row
        for outcome in worker.run_all(items)
        for damage, found in outcome.rows.items()
        for digest, row in zip(*found, strict=True)
    }


@pytest.mark.parametrize(("kind", "make", "options"), CASES)
def test_a_gpu_gives_the_cpus_features(kind, make, options, tmp_path, monkeypatch):
    folder, spec = make(tmp_path, **options), EncoderSpec(kind, kind, 1, ENCODERS.load(kind)())
    damage = SeededCorruption.of(Condition.parse(f"x:{DAMAGE[kind]}"), {"x": kind}, 0, tmp_path)
    items = [
        Item(b"%d" % number, (Source(value=value),), (None, damage)[: 1 + number % 2])
        for number, value in enumerate(inputs(kind))
    ]
    on_gpu = {least: Worker(spec, folder, least > 0.99) for least in (0.99, 0.9999)}
    monkeypatch.setattr(worker_module, "available_devices", lambda: [Device()])
    expected = rows(Worker(spec, folder, exact=True), items)
    for least, worker in on_gpu.items():
        for batches_worth_forking in (1, 1000):
            monkeypatch.setattr(worker_module, "_BATCHES_WORTH_FORKING", batches_worth_forking)
            found = rows(worker, items)
            assert found.keys() == expected.keys()
            pair = (np.stack([each[key] for key in expected]) for each in (found, expected))
            assert cosines(*pair).min() >= least
