"""Images decoded once into a file that training maps into memory.

`images/<which sources, at which size>/<their state>/` holds `pixels.u8`, in the order in which the pictures
came, and `index.npz`. It comes into being by one rename, so it is whole or absent.
"""

import hashlib
import json
import math
import os
import shutil
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from metashot.data.labelled import LabelledSet
from metashot.data.names import in_one_spelling, is_class, say_unlabelled
from metashot.data.pixels.decoding import Picture, PixelFormat, decode_with_digests, depth_of_set, is_raw
from metashot.data.pixels.form import Form
from metashot.data.walking import files_under
from metashot.utils.cache import PIXELS_VERSION, cache_root, writing_to_cache
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Flag
from metashot.utils.reuse import cache_key
from metashot.utils.staging import staging_folder

ClassKey = tuple[str | None, str]  # the split, where the files state it, and the name


class CachedClass(NamedTuple):
    split: str | None
    name: str
    rows: np.ndarray
    digest: str


def _merged(classes: Sequence[CachedClass]) -> list[CachedClass]:
    """Makes one class of those that have the same split and, once it is tidied, the same name."""
    merged: dict[ClassKey, CachedClass] = {}
    for one, name in zip(classes, in_one_spelling([one.name for one in classes]), strict=True):
        one = one._replace(name=name)
        if earlier := merged.get((one.split, name)):
            digest = hashlib.sha256((earlier.digest + one.digest).encode()).hexdigest()
            one = one._replace(rows=np.concatenate([earlier.rows, one.rows]), digest=digest)
        merged[one.split, name] = one
    return list(merged.values())


@dataclass(frozen=True)
class ImageCache:
    form: Form
    pixels: PixelFormat
    rows: np.ndarray
    classes: list[CachedClass]
    is_image: np.ndarray  # for each of the form's pictures; the others are stray files
    digests: np.ndarray  # of each row's image
    bits: int  # the depth of the set

    def merged_classes(self) -> list[CachedClass]:
        """Merges each class that lies in several split folders, so that the classes can be divided anew."""
        return _merged([one._replace(split=None) for one in self.classes])

    def labelled_set(self, members: Sequence[CachedClass], source: str, quarter_turns: bool = False) -> LabelledSet:
        members = sorted(members, key=lambda member: member.name)
        order = np.concatenate([member.rows for member in members])

        def pictures(rows: np.ndarray) -> Iterator[Picture]:
            images = compress(chain.from_iterable(found.pictures for found in self.form.classes()), self.is_image)
            wanted = compress(images, np.isin(np.arange(rows.max(initial=0) + 1), rows))
            return (picture._replace(bits=self.bits) for picture in wanted)

        return LabelledSet(
            self.rows,
            classes=tuple(member.name for member in members),
            counts=np.array([len(member.rows) for member in members]),
            order=order,
            source=source,
            quarter_turns=quarter_turns,
            known_digests=tuple(member.digest for member in members),
            pictures=pictures,
            pixels=self.pixels,
            row_digests=self.digests,
        )


class _State(NamedTuple):
    digest: str
    files: int


def _state(sources: Sequence[Path]) -> _State:
    """Digests every file's name, size and times."""
    state, count = hashlib.sha256(), 0
    listed: list[Iterable[os.PathLike[str]]] = [files_under(path) if path.is_dir() else [path] for path in sources]
    for file in chain.from_iterable(listed):
        with suppress(OSError):  # a dead link, which decoding reports
            status = os.stat(file)
            state.update(ascii((os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
            count += 1
    return _State(state.hexdigest()[:16], count)


class _Written(NamedTuple):
    classes: list[ClassKey]
    labels: np.ndarray  # each picture's class number or, for a stray file, -1
    digests: np.ndarray
    bits: int


def _write_pixels(form: Form, wanted: PixelFormat, files: int, path: Path) -> _Written:
    """Decodes all pictures into one file. A class may come in several parts."""
    place = os.path.commonpath(form.sources)
    print(f"Decoding the images of {place} ({form.description}), once", file=sys.stderr, flush=True)
    numbers, labels, unreadable = dict[ClassKey, int](), array("i"), list[str]()
    digests, bits, classes = array("Q"), 0, form.classes()
    if form.file_per_picture:  # pickles and records hold 8 bits, and are too large to go through twice
        listed = list(classes)
        every = [picture for found in listed for picture in found.pictures]
        classes, bits = iter(listed), depth_of_set(every)
        if raw := [picture.name for picture in every if is_raw(picture.name)]:
            note(f"passed over {len(raw):,} raw files, which metashot does not develop: {some_of(raw, 2)}")

    def pictures() -> Iterator[Picture]:
        for split, name, members in classes:
            labels.extend([numbers.setdefault((split, name), len(numbers))] * len(members))
            yield from (member._replace(bits=bits) for member in members) if bits else members

    total = files if form.file_per_picture else None
    with path.open("wb") as file:
        decoded = tqdm(decode_with_digests(pictures(), wanted), total=total, unit="image", disable=None)
        for position, found in enumerate(decoded):
            if isinstance(found, DataError):
                unreadable.append(str(found))
            elif found is None:
                labels[position] = -1
            else:
                pixels, digest = found
                file.write(pixels.data)
                digests.append(digest)
        file.flush()
        os.fsync(file.fileno())
    if unreadable:
        raise DataError(f"Cannot read {some_of(sorted(unreadable))}. Replace or remove these files.")
    if not path.stat().st_size:
        raise DataError(
            f"There are no images in {some_of(form.sources)}. Point {Flag('data_dir')} at the class folders."
        )
    return _Written(list(numbers), np.array(labels), np.array(digests, np.uint64), bits)


def _build(form: Form, wanted: PixelFormat, by_content: bool, files: int, folder: Path) -> None:
    keys, labels, digests, bits = _write_pixels(form, wanted, files, folder / "pixels.u8")
    is_image = labels >= 0
    pixels = np.memmap(folder / "pixels.u8", np.uint8, "r").reshape(is_image.sum(), -1).view(np.ndarray)
    order = np.argsort(labels[is_image], kind="stable")
    ends = np.bincount(labels[is_image], minlength=len(keys)).cumsum()
    classes = []
    for (split, name), rows in zip(keys, np.split(order, ends[:-1]), strict=True):
        if not rows.size:
            print(f"Skipping {name}: it holds no images", file=sys.stderr)
            continue
        if by_content:
            rows[:] = sorted(rows, key=lambda row: hashlib.sha256(pixels[row].data).digest())
        content = hashlib.sha256()
        for row in rows:
            content.update(pixels[row].data)
        classes.append((split, name, len(rows), content.hexdigest()))
    np.savez(
        folder / "index.npz", classes=json.dumps(classes), order=order, is_image=is_image, digests=digests, bits=bits
    )


def _read(form: Form, folder: Path, wanted: PixelFormat) -> ImageCache | None:
    try:
        with (folder / "index.npz").open("rb") as file, np.lib.npyio.NpzFile(file) as index:
            listed, order, is_image = json.loads(index["classes"].item()), index["order"], index["is_image"]
            digests, bits = index["digests"], int(index["bits"])
        classes, end = [], 0
        for split, name, count, content in listed:
            classes.append(CachedClass(split, name, order[end : end + count], content))
            end += count
        shape = (end, wanted.size, wanted.size, wanted.channels)
        if (folder / "pixels.u8").stat().st_size != math.prod(shape):
            return None
        rows = np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape)
        say_unlabelled(sum(len(one.rows) for one in classes if not is_class(one.name)), some_of(form.sources, 1))
        classes = _merged([one for one in classes if is_class(one.name)])
        return ImageCache(form, wanted, rows, classes, is_image, digests, bits)
    except Exception:  # absent or damaged, which makes zipfile raise many kinds
        return None


def cached_images(form: Form, wanted: PixelFormat, by_content: bool = False, variant: str = "") -> ImageCache:
    """Opens the decoded images, and decodes them first if need be.

    `by_content` orders a class's rows by their pixels. `variant` names a form that reads only part of its files.
    """
    sources = [source.resolve() for source in form.sources]
    identity = (list(map(str, sources)), wanted, by_content, variant, form.description)
    which = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
    times, files = _state(sources)
    state = cache_key(version=PIXELS_VERSION, files=times)
    slot = cache_root() / "images" / which
    if cached := _read(form, slot / state, wanted):
        return cached
    with writing_to_cache(), staging_folder(slot.parent, which) as staging:
        if cached := _read(form, slot / state, wanted):  # another process built it while this one waited
            return cached
        _build(form, wanted, by_content, files, staging)
        shutil.rmtree(slot, ignore_errors=True)  # what older states of these sources left
        slot.mkdir(exist_ok=True)
        cached = _read(form, staging.rename(slot / state), wanted)
        assert cached
        return cached
