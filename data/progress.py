"""Progress through images: a bar on a terminal, a line now and then in a log. Short work shows neither."""

import sys
from typing import Any

from tqdm import tqdm

_BAR: dict[str, Any] = {"delay": 1, "nrows": 24}  # a terminal that reports no rows would hide it
_LINES: dict[str, Any] = {
    "bar_format": "{n:,}/{total:,} images, {remaining} left\n",
    "mininterval": 30,
    "maxinterval": 60,
    "delay": 30,
}


def image_bar(total: int, done: int = 0) -> "tqdm[Any]":
    return tqdm(initial=done, total=total, unit="image", **(_BAR if sys.stderr.isatty() else _LINES))
