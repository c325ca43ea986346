"""What a reader of one file form gives the cache."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from metashot.data.labelled import name_order
from metashot.data.pixels.decoding import Picture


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
    is_from_lists: bool = False


def pictures_of(paths: Sequence[Path]) -> list[Picture]:
    """Lists pictures in an order that a file's extension does not change."""
    return [Picture(str(path), path) for path in sorted(paths, key=lambda path: (name_order(path.stem), path))]
