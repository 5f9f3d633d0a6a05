"""A progress bar with rate and time left, which stays short when it goes to a log."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(name: str, total: int) -> Any:
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        desc=name, total=total, unit=" inputs", mininterval=interval, maxinterval=60, smoothing=0.05
    )
