"""Instant encoders, copied into test projects as a user's own. They log what they are asked."""

import os
import time
import zlib
from pathlib import Path

import numpy as np

from trustfuse.data.media.images import read_image
from trustfuse.data.views import Pixels
from trustfuse.extract.encoder import Encoder, Network
from trustfuse.store.packs import staging

DELAY = float(os.environ.get("TOY_DELAY", 0))
if DELAY:
    staging.FLUSH_SECONDS = 10 * DELAY


def log(event):
    if path := os.environ.get("TOY_LOG"):
        with Path(path).open("a") as file:
            file.write(f"{event}\n")


class Toy(Network):
    batch_size = 4

    def encode(self, views):
        log(f"encode {len(views)} {os.getpid()}")
        time.sleep(DELAY)
        return np.stack([self.vector(view) for view in views]).astype(np.float32)


class Colours(Toy):
    def view(self, source):
        log("decode")
        pixels = np.asarray(read_image(source).resize((4, 4)), np.float32) / 255
        return Pixels(pixels, np.full(3, 0.25, np.float32))

    def vector(self, view):
        return view.values.ravel()


class Words(Toy):
    def __init__(self, width):
        self.width = width

    def view(self, source):
        return source.value

    def vector(self, view):
        buckets = [zlib.crc32(word.encode()) % self.width for word in view.split()]
        return np.bincount(buckets, minlength=self.width)


class ImageEncoder(Encoder):
    kinds = ("image",)
    uses_torch = False

    def load(self, folder, device):
        log("load")
        return Colours()


class TextEncoder(Encoder):
    kinds = ("text",)
    uses_torch = False
    width: int = 32

    def load(self, folder, device):
        log("load")
        return Words(self.width)
