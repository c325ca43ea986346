"""Reads the named arrays of one .npz or .safetensors file of features. None of them is passed over in silence."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from metashot.data.folders.class_folders import split_named
from metashot.data.lists.list_tables import SPLIT_HEADERS, letters
from metashot.data.safe_pickle import as_text
from metashot.utils.console import note
from metashot.utils.contents import SAVING_FEATURES, Contents, why_not
from metashot.utils.errors import DAMAGED_ARCHIVE, DataError, some_of

SUFFIXES = (".npz", ".safetensors")
# By a name's letters alone.
_MEANINGS = {"features": "features", "labels": "labels", "trainedon": "trained_on"} | dict.fromkeys(
    SPLIT_HEADERS, "split"
)
_MOST_BYTES_OF_A_SPLIT = 2**28
Readers = Mapping[str, Callable[[], np.ndarray]]  # for each array, what reads it


def as_name(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None:
        return ""
    return as_text(value) if isinstance(value, bytes) else str(value)


def as_names(values: Any) -> np.ndarray:
    """Turns a list of anything into an array of text, so that NumPy pickles nothing."""
    return np.vectorize(as_name, [str])(np.array(values, object))


@contextmanager
def _npz(path: Path) -> Iterator[Readers]:
    def read(name: str) -> np.ndarray:
        if letters(name) not in _MEANINGS and archive.zip.getinfo(f"{name}.npy").file_size > _MOST_BYTES_OF_A_SPLIT:
            return np.zeros(0)
        try:
            return archive[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{path} holds pickled objects, which could run code, so it was not read. NumPy pickles rows of uneven "
                "width, and a pandas column of text. Save rows of one width, and text by numpy.asarray(labels, str)."
            ) from None

    with np.load(path, allow_pickle=False) as archive:
        yield {name: partial(read, name) for name in archive.files}


@contextmanager
def _safetensors(path: Path) -> Iterator[Readers]:
    """Opens a .safetensors file. That format has no arrays of text, so text comes as JSON lists in its metadata."""
    import ml_dtypes  # noqa: F401  # it teaches NumPy bfloat16, and is slow to load

    def read(name: str) -> np.ndarray:
        if letters(name) not in _MEANINGS:
            return np.zeros(0)
        if (kind := file.get_slice(name).get_dtype()).startswith(("F8", "F6", "F4")):
            raise DataError(f"{path} has {name} in {kind}, which NumPy lacks. Save them as float16 or float32.")
        return file.get_tensor(name)

    with safetensors.safe_open(path, "numpy", backend="pread") as file:  # mapping it would hold it twice
        readers: dict[str, Callable[[], np.ndarray]] = {name: partial(read, name) for name in file.keys()}  # noqa: SIM118
        for name, text in (file.metadata() or {}).items():
            if letters(name) in _MEANINGS or text.startswith("["):
                readers[name] = partial(lambda text: as_names(json.loads(text)), text)
        yield readers


def names_a_split(name: str) -> bool:
    """Says whether one of its words is train, val, test or the like."""
    return any(map(split_named, re.findall("[a-z]+", name.lower())))


def _may_divide_the_rows(name: str, read: Callable[[], np.ndarray]) -> bool:
    if names_a_split(name) or difflib.get_close_matches(letters(name), ["split", "trainedon"], cutoff=0.7):
        return True
    with suppress(DataError, ValueError):
        values = read()
        if values.dtype.kind in "US" and values.size:
            return all(split_named(as_name(value)) for value in np.unique(values).tolist())
    return False


def _known_arrays(readers: Readers, path: Path) -> dict[str, np.ndarray]:
    names: dict[str, str] = {}
    for name in readers:
        meaning = _MEANINGS.get(letters(name))
        if meaning and names.setdefault(meaning, name) != name:
            raise DataError(f"{path} has both {names[meaning]} and {name}. Keep one.")
    if not {"features", "labels"} <= names.keys():
        raise DataError(
            f"{path} has {some_of(readers) or 'no arrays'}, not features and labels. Save it by {SAVING_FEATURES}."
        )
    others = [name for name in readers if name not in names.values()]
    for name in others:
        if "split" not in names and _may_divide_the_rows(name, readers[name]):
            raise DataError(
                f"{path} has an array {name}, which may say which rows are for training. Save that as `split`, with "
                "train, val or test for each row; or the extractor's classes as `trained_on`; or leave it out."
            )
    if others:
        note(f"passed over {some_of(others)} in {path}, since metashot reads features, labels, split and trained_on")
    return {meaning: readers[name]() for meaning, name in names.items()}


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Gives `features`, `labels`, and any `split` and `trained_on`."""
    if reason := why_not(path, "file of features", Contents.FEATURES, Contents.OTHER_ARRAYS, Contents.WEIGHTS):
        raise DataError(reason)
    try:
        with _npz(path) if path.suffix.lower() == ".npz" else _safetensors(path) as readers:
            return _known_arrays(readers, path)
    except (*DAMAGED_ARCHIVE, TypeError, safetensors.SafetensorError) as error:
        raise DataError(f"{path} is damaged, or is not a {path.suffix} file ({error}). Save it again.") from None
