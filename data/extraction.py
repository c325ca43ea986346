"""A frozen backbone's features of a data set: computed once, in a cache that training maps into memory."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from filelock import FileLock

from metashot.data.labelled import LabelledSet
from metashot.data.pixels.decoding import Picture, PixelFormat, decode_in_parallel
from metashot.data.progress import image_bar
from metashot.utils.cache import FEATURES_VERSION, PIXELS_VERSION, cache_root, writing_to_cache
from metashot.utils.errors import DataError
from metashot.utils.reuse import cache_key

_BATCH = 32
_FILE = re.compile(r"(?:v(\d+)\.(\d+)-)?[0-9a-f]{32}\.(f32|u8|partial|lock)")


class Extractor(Protocol):
    @property
    def pixels(self) -> PixelFormat: ...
    @property
    def identity(self) -> str: ...  # changes whenever its features would
    def __call__(self, images: np.ndarray) -> np.ndarray: ...


def source_pictures(images: LabelledSet) -> Iterator[Picture]:
    """Yields what each row was made from, by rising row number."""
    if images.pictures:
        return images.pictures(images.order)
    return (Picture(f"{number}.png", images.rows[number].squeeze()) for number in np.sort(images.order))


def _batches(images: LabelledSet, wanted: PixelFormat, first: int) -> Iterator[np.ndarray]:
    decoded: Iterator[np.ndarray | DataError | None]
    if images.pixels == wanted:
        decoded = (images.rows[number] for number in np.sort(images.order)[first:])
    else:
        decoded = decode_in_parallel(islice(source_pictures(images), first, None), wanted)
    while batch := list(islice(decoded, _BATCH)):
        if error := next((pixels for pixels in batch if isinstance(pixels, DataError)), None):
            raise DataError(f"Cannot read {error}. Replace or remove this file.")
        yield np.array(batch)


class Unchanged(NamedTuple):
    """Gives the pixels themselves, for a network that trains on another format than a data set's own."""

    pixels: PixelFormat

    @property
    def identity(self) -> str:
        return repr(self)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return images


def _features(extractor: Extractor, pixels: np.ndarray) -> np.ndarray:
    """Embeds a batch. Every batch is padded to one size, which needs one compilation."""
    return extractor(np.resize(pixels, (_BATCH, *pixels.shape[1:])))[: len(pixels)]


def _extract(images: LabelledSet, extractor: Extractor, partial: Path) -> None:
    """Appends to what an interrupted process left. Whole batches only, so the result is the same."""
    size, channels = extractor.pixels[:2]
    total = len(images.order)
    with partial.open("ab") as file:
        done = 0
        if file.tell():
            row_bytes = _features(extractor, np.zeros((1, size, size, channels), np.uint8)).nbytes
            done = file.tell() // (row_bytes * _BATCH) * _BATCH
            file.truncate(done * row_bytes)
        resuming = f", resuming at {done:,}" if done else ""
        print(f"Embedding {images.source} ({total:,} images), once{resuming}", file=sys.stderr, flush=True)
        with image_bar(total, done) as bar:
            for pixels in _batches(images, extractor.pixels, done):
                features = _features(extractor, pixels)
                if not np.isfinite(features).all():
                    raise DataError(f"The backbone gives NaN or infinite features for {images.source}. Use another.")
                file.write(features.tobytes())
                file.flush()
                bar.update(len(features))
        os.fsync(file.fileno())


def cached_files() -> list[Path]:
    """Lists the files that `extracted` has made, in any release."""
    return [path for path in (cache_root() / "features").glob("*") if _FILE.fullmatch(path.name)]


def _remove_outdated() -> None:
    """Removes the files of lower versions, which nothing will read again."""
    for path in cached_files():
        found = _FILE.fullmatch(path.name)
        assert found
        if (int(found[1] or 0), int(found[2] or 0)) < (PIXELS_VERSION, FEATURES_VERSION):
            path.unlink(missing_ok=True)


def extracted(images: LabelledSet, extractor: Extractor) -> LabelledSet:
    """Embeds a set once, and keeps its classes, order and digests, and so its tasks."""
    is_pixels, (size, channels) = isinstance(extractor, Unchanged), extractor.pixels[:2]
    order = np.searchsorted(np.sort(images.order), images.order)
    digests = np.empty(len(order), np.uint64)
    digests[order] = images.digests
    key = cache_key(
        extractor=extractor.identity,
        images=[images.class_digests, hashlib.sha256(digests.tobytes() + order.tobytes()).hexdigest()],
    )
    path = cache_root() / "features" / f"v{PIXELS_VERSION}.{FEATURES_VERSION}-{key}.{'u8' if is_pixels else 'f32'}"
    with writing_to_cache():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_outdated()
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():  # another process may have made it while this one waited
                    _extract(images, extractor, path.with_suffix(".partial"))
                    path.with_suffix(".partial").rename(path)
    try:
        flat = np.memmap(path, np.uint8 if is_pixels else np.float32, "r")
        rows = flat.reshape(len(order), *((size, size, channels) if is_pixels else (-1,)))
    except ValueError:
        raise DataError(f"{path} is damaged. Remove it, and it will be made again.") from None
    return replace(
        images,
        rows=rows,
        order=order,
        known_digests=images.class_digests,
        quarter_turns=images.quarter_turns and is_pixels,
        pictures=None,
        pixels=None,
        row_digests=digests,
    )
