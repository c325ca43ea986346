"""Images decoded once into a file that training maps into memory.

`images/<which sources, at which size>/<their state>/` holds `pixels.u8` and `index.json`. It comes
into being by one rename, so it is whole or absent.
"""

import hashlib
import json
import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import DataError, some_of
from ..labelled import digest
from ..locations import cache_root
from ..staging import staging_folder
from .decoding import Picture, PixelFormat, decode
from .form import Form, files_under

_VERSION = 1  # raise it when decoding or the layout changes; caches are then rebuilt
_PICTURES_A_JOB = 10
_JOBS_AT_ONCE = 64


class CachedClass(NamedTuple):
    split: str | None
    name: str
    rows: range
    digest: str


def _state(sources: Sequence[Path]) -> tuple[str, int]:
    """A digest of every file's name, size and times, and how many files there are."""
    state, count = hashlib.sha256(), 0
    for file in chain.from_iterable(files_under(source) if source.is_dir() else [source] for source in sources):
        with suppress(FileNotFoundError):  # a dead link, which decoding reports
            status = os.stat(file)
            state.update(ascii((os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
            count += 1
    return state.hexdigest()[:16], count


def _decoded(
    pool: ThreadPoolExecutor, pictures: Sequence[Picture], wanted: PixelFormat, unreadable: list[str]
) -> Iterator[np.ndarray]:
    def job(start: int) -> list[np.ndarray | None]:
        decoded = []
        for picture in pictures[start : start + _PICTURES_A_JOB]:
            try:
                decoded.append(decode(picture, wanted))
            except DataError as error:
                unreadable.append(str(error))
        return decoded

    starts = range(0, len(pictures), _PICTURES_A_JOB)
    for first in range(0, len(starts), _JOBS_AT_ONCE):  # in waves, so that memory does not grow with a class
        wave = pool.map(job, starts[first : first + _JOBS_AT_ONCE])
        yield from (pixels for pixels in chain.from_iterable(wave) if pixels is not None)


def _build(form: Form, wanted: PixelFormat, by_content: bool, files: int, folder: Path) -> None:
    print(f"Decoding the images of {form.sources[0].parent} ({form.description}), once", file=sys.stderr, flush=True)
    index, unreadable = [], list[str]()
    total = files if form.sources[-1].is_dir() and files > 100 else None  # an archive does not say how many it holds
    with (
        (folder / "pixels.u8").open("wb") as file,
        ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool,
        tqdm(total=total, unit="image", disable=None) as bar,
    ):
        for split, name, pictures in form.classes():
            rows = _decoded(pool, pictures, wanted, unreadable)
            count, content = 0, hashlib.sha256()
            for pixels in sorted(rows, key=digest) if by_content else rows:
                file.write(pixels.data)
                content.update(pixels.data)
                count += 1
                bar.update()
            if count:
                index.append((split, name, count, content.hexdigest()))
            elif not unreadable:
                bar.write(f"Skipping {name}: it holds no images", sys.stderr)
        file.flush()
        os.fsync(file.fileno())
    if unreadable:
        raise DataError(f"Cannot read {some_of(sorted(unreadable))}. Replace or remove these files.")
    if not index:
        raise DataError(f"There are no images in {some_of(form.sources)}. Point --data_dir at the class folders.")
    (folder / "index.json").write_text(json.dumps(index))


def _read(folder: Path, wanted: PixelFormat) -> tuple[np.ndarray, list[CachedClass]] | None:
    try:
        classes, end = [], 0
        for split, name, count, content in json.loads((folder / "index.json").read_bytes()):
            classes.append(CachedClass(split, name, range(end, end + count), content))
            end += count
        shape = (end, wanted.size, wanted.size, wanted.channels)
        if (folder / "pixels.u8").stat().st_size != math.prod(shape):
            return None
        return np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape), classes
    except (FileNotFoundError, ValueError):
        return None


def cached_images(form: Form, wanted: PixelFormat, by_content: bool) -> tuple[np.ndarray, list[CachedClass]]:
    """All rows, and where each class's lie. `by_content` orders a class's rows by their pixels, not as given."""
    sources = [source.resolve() for source in form.sources]
    which = hashlib.sha256(ascii((_VERSION, list(map(str, sources)), wanted, by_content)).encode()).hexdigest()[:16]
    state, files = _state(sources)
    slot = cache_root() / "images" / which
    if cached := _read(slot / state, wanted):
        return cached
    with staging_folder(slot.parent, which) as staging:
        if cached := _read(slot / state, wanted):  # another process built it while this one waited
            return cached
        try:
            _build(form, wanted, by_content, files, staging)
        except OSError as error:
            raise DataError(
                f"Could not build the image cache in {slot.parent}: {error}. If that disk is full, free some space "
                "or set METASHOT_CACHE."
            ) from None
        shutil.rmtree(slot, ignore_errors=True)  # what older states of these sources left
        slot.mkdir(exist_ok=True)
        cached = _read(staging.rename(slot / state), wanted)
        assert cached
        return cached
