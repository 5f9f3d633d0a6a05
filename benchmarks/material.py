"""Inputs and checkpoints for the benchmarks of encoders."""

import io
import random
import re
import string
from collections import Counter
from pathlib import Path

import numpy as np
import timm
from PIL import Image
from transformers import BertConfig, BertModel, BertTokenizer

from trustfuse.core.samples import Sample
from trustfuse.data.loading import load_samples
from trustfuse.extract.encoders._probes import PROBE_TEXTS, probe_pictures

_TILES, _TILE = (8, 6), 504


def _mvsa_rows(mvsa: Path) -> list[Sample]:
    rows = load_samples({"dataset": "mvsa", "root": str(mvsa.resolve())}, Path()).rows
    order = np.random.default_rng(0).permutation(len(rows))
    return [rows[n] for n in order if rows[n].inputs["text"]]


def pictures(mvsa: Path | None, count: int, scratch: Path) -> list[str]:
    """JPEG files. They end in their numbers, or trustfuse would encode a repeated one only once."""
    if mvsa:
        files = [row.inputs["image"][0].location for row in _mvsa_rows(mvsa)[:count]]
        originals = [Path(file).read_bytes() for file in files]
    else:
        originals, drawn = [], probe_pictures(16)
        for number in range(199):
            drawn[number % 16].resize((600, 400 + number)).save(file := io.BytesIO(), "JPEG")
            originals.append(file.getvalue())
    paths = [scratch / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(originals[number % len(originals)] + b"%d" % number)
    return list(map(str, paths))


def texts(mvsa: Path | None, count: int) -> list[str]:
    """Distinct texts, of which every tenth joins 4 to 14 short ones."""
    draw = random.Random(0)
    if mvsa:
        short = [row.inputs["text"][0].value for row in _mvsa_rows(mvsa)]
    else:
        words = " ".join(PROBE_TEXTS).split()
        short = [" ".join(draw.choices(words, k=draw.randint(4, 25))) for _ in range(count)]
    found: dict[str, None] = {}
    for number in range(count):
        text = short[number % len(short)]
        if number % 10 == 9:
            text = " ".join(draw.choices(short, k=draw.randint(4, 14)))
        while text in found:
            text += " " + draw.choice(draw.choice(short).split())
        found[text] = None
    return list(found)


def large_photos(files: list[str], count: int, scratch: Path) -> list[str]:
    """12-megapixel mosaics, which have as much fine detail as their tiles."""
    rng, paths = np.random.default_rng(0), [str(scratch / f"large-{n}.jpg") for n in range(count)]
    for path in paths:
        photo = Image.new("RGB", [tiles * _TILE for tiles in _TILES])
        for across, down in np.ndindex(_TILES):
            tile = Image.open(rng.choice(files)).convert("RGB").resize((_TILE, _TILE))
            photo.paste(tile, (across * _TILE, down * _TILE))
        photo.save(path, quality=90)
    return paths


def random_checkpoints(texts: list[str], scratch: Path) -> tuple[str, str]:
    """The default architectures with untrained weights, for a machine with no model hub."""
    image, text = scratch / "resnet", scratch / "bert"
    resnet = timm.create_model("resnet50.a1_in1k", zero_init_last=False)
    timm.models._hub.save_for_hf(resnet, image, safe_serialization=True)
    BertModel(BertConfig()).save_pretrained(text)
    letters = [*string.ascii_lowercase, *string.punctuation]
    common = Counter(re.findall(r"\w+", " ".join(texts[:4096]).lower())).most_common(30_000)
    words = [*letters, *(f"##{c}" for c in letters), *dict(common)]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(text)
    return str(image), str(text)
