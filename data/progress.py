"""Progress through images: a bar on a terminal, a line now and then in a log. Short work shows neither."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_BAR: dict[str, Any] = {"delay": 1, "nrows": 24}  # a terminal that reports no rows would hide it
_LINES: dict[str, Any] = {
    "bar_format": "{n:,}/{total:,} images, {remaining} left\n",
    "mininterval": 30,
    "maxinterval": 60,
    "delay": 30,
}


def image_bar(total: int, done: int = 0) -> "tqdm[Any]":
    return tqdm(initial=done, total=total, unit="image", **(_BAR if sys.stderr.isatty() else _LINES))


def with_progress(images: Iterable[Item], total: int) -> Iterator[Item]:
    """Shows a progress bar.

    The clock starts after the first, which waits for its model to be built and would spoil the estimate.
    """
    remaining = iter(images)
    yield from islice(remaining, 1)
    with image_bar(total, min(1, total)) as bar:
        for image in remaining:
            yield image
            bar.update()
