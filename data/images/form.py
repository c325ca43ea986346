"""What a reader of one file form gives the cache, and the folder walking that readers share."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..labelled import name_order
from .decoding import Picture

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}


class ClassPictures(NamedTuple):
    split: str | None  # None where the files do not say
    name: str
    pictures: Sequence[Picture]


class Form(NamedTuple):
    """A data set as found on disk."""

    description: str
    sources: Sequence[Path]  # the files and folders that it is read from
    classes: Callable[[], Iterator[ClassPictures]]  # called only when there is no cache, or for a backbone's own pixels
    file_per_picture: bool = False  # if so, the progress bar knows its end


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if not is_hidden(entry.name) and entry.is_dir())


def files_under(folder: Path | str, ancestors: frozenset[str] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Visible files at any depth, in a fixed order. Links are followed, but not round a loop."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not is_hidden(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            yield from files_under(entry.path, ancestors | {real})
        elif entry.is_file() or not os.path.exists(entry.path):  # a dead link is reported, a pipe is not opened
            yield entry


def pictures_of(paths: Sequence[Path]) -> list[Picture]:
    """In an order that a file's extension does not change."""
    return [Picture(str(path), path) for path in sorted(paths, key=lambda path: (name_order(path.stem), path))]
