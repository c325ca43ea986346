"""Feature files in the layout of LEO's embeddings."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from metashot.data.benchmarks import check_test_classes
from metashot.data.caveats import Caveat, Kind, caveats_from_json
from metashot.data.labelled import SPLITS, Dataset, LabelledSet
from metashot.data.leaks import Seen, stated_by_a_user
from metashot.data.names import in_one_spelling, is_class, say_unlabelled
from metashot.data.safe_pickle import as_text, load_pickle
from metashot.utils.errors import DataError, some_of

FORMAT_VERSION = 2  # of provenance.json
LEO_ORIGIN = "LEO's WRN-28-10 embeddings"
OWN_FEATURES = (
    "For features of your own, write train_embeddings.pkl, val_embeddings.pkl and test_embeddings.pkl with "
    "pickle.dump. Each is one array [classes, rows, width], or a dict with 'embeddings' [rows, width] and 'keys' "
    "[rows], where a key reads <number>-<class>-<file name>."
)
_LEO_WIDTH = 640
_LEO_CLASSES = {"miniImageNet": [64, 16, 20], "tieredImageNet": [351, 97, 160]}
_LEO_ROWS = {"miniImageNet": [38_400, 9_600, 12_000], "tieredImageNet": [448_695, 124_261, 206_209]}
_KEY = re.compile(r"-?[^-]*-([^-]+)-(.*)", re.DOTALL)


def file_name(split: str) -> str:
    return f"{split}_embeddings.pkl"


def make_key(number: int, class_name: str, row_name: str) -> str:
    return f"{number}-{quote(class_name, errors='surrogateescape').replace('-', '%2D')}-{row_name}"


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "fiu" or array.dtype.name == "bfloat16"


def checked_rows(array: object, path: Path, keeps_half: bool = False) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.ndim != 2 or not _is_numeric(array) or not array.size:
        found = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
        raise DataError(f"{path}: save the embeddings as an array of numbers [rows, width]; found {found}.")
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.ascontiguousarray(array, np.float16 if keeps_half and array.dtype == np.float16 else np.float32)
        broken = np.flatnonzero(~np.isfinite(rows.sum(1, dtype=np.float64)))
    if broken.size:
        raise DataError(
            f"{path} has non-finite features (NaN or infinity) in rows {some_of(broken)}. "
            "Extract those rows again, or remove them."
        )
    return rows


def labelled_rows(rows: LabelledSet) -> LabelledSet:
    """Leaves out the rows whose label is no class."""
    has_class = np.array(list(map(is_class, rows.classes)))[rows.labels]
    if not has_class.any():
        raise DataError(f"{rows.source} has no labelled row: every label is blank, -1 or nan. Give each row its class.")
    say_unlabelled(int(np.sum(~has_class)), rows.source)
    return rows if has_class.all() else rows.subset(has_class)


def _parse_keys(keys: object, rows: int, path: Path) -> tuple[list[str], list[str]]:
    listed = keys.ravel().tolist() if isinstance(keys, np.ndarray) else keys
    count = len(listed) if isinstance(listed, list | tuple) else 0
    if not isinstance(listed, list | tuple) or count != rows:
        raise DataError(f"{path} has {count:,} keys for {rows:,} rows. Save it with one key a row.")
    class_names, row_names = [], []
    for key in listed:
        match = _KEY.fullmatch(as_text(key).strip("\0")) if isinstance(key, str | bytes) else None
        if not match:
            shown = repr(key)[:80] if isinstance(key, str | bytes | int) else f"of type {type(key).__name__}"
            raise DataError(f"{path} has a key {shown}. Write each key as <number>-<class>-<file name>.")
        class_names.append(match[1])
        row_names.append(match[2])
    decoded = {name: unquote(name, errors="surrogateescape") for name in set(class_names)}
    return in_one_spelling([decoded[name] for name in class_names]), row_names


def read_split(path: Path, split: str) -> LabelledSet:
    content = load_pickle(path)
    if isinstance(content, np.ndarray) and content.ndim == 3:  # the AWGIM authors' repacking
        classes, per_class, width = content.shape
        rows = checked_rows(content.reshape(classes * per_class, width), path)
        names = tuple(f"{split}-{number:04d}" for number in range(classes))
        return LabelledSet(rows, names, np.full(classes, per_class), np.arange(len(rows)), str(path), has_names=False)
    if not isinstance(content, dict) or not {"embeddings", "keys"} <= content.keys():
        raise DataError(f"{path} is not a feature file. {OWN_FEATURES}")
    rows = checked_rows(content["embeddings"], path)
    return labelled_rows(LabelledSet.from_names(rows, *_parse_keys(content["keys"], len(rows), path), str(path)))


class _Stated(NamedTuple):
    extractor: str
    seen: Seen
    caveats: list[Caveat]
    images: dict[str, str] | None  # their fingerprints, by split


def _read_provenance(path: Path) -> _Stated:
    """Reads what a provenance.json says of the features beside it."""
    try:
        stated = json.loads(path.read_bytes())
        if stated.get("format_version", 1) > FORMAT_VERSION:
            raise DataError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
        extractor, trained_on, chosen_on = stated["extractor"], stated.get("trained_on"), stated.get("chosen_on", [])
        are_lists = all(isinstance(one, list) for one in (chosen_on, stated.get("caveats", [])))
        if not (isinstance(extractor, str) and isinstance(trained_on, list | None) and are_lists):
            raise TypeError("a field has the wrong type")
        images = stated["images"] if isinstance(stated.get("images"), dict) else None
        seen = Seen(None if trained_on is None else list(map(str, trained_on)), chosen_on=list(map(str, chosen_on)))
        return _Stated(extractor, seen, caveats_from_json(stated), images)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f'{path} cannot be read ({error}). Write it as {{"extractor": "text", "trained_on": ["class", …]}}.'
        ) from None


def _has_leo_size(benchmark: str, splits: dict[str, LabelledSet]) -> bool:
    classes = [len(splits[split].classes) for split in SPLITS]
    rows = [len(splits[split].rows) for split in SPLITS]
    repacked = [600 * count for count in classes]
    right_counts = classes == _LEO_CLASSES[benchmark] and rows in (_LEO_ROWS[benchmark], repacked)
    return right_counts and splits["train"].rows.shape[1] == _LEO_WIDTH


def read_features(name: str, benchmark: str, files: dict[str, Path]) -> Dataset:
    splits = {split: read_split(path, split) for split, path in files.items()}
    has_leo_size, seen, images = _has_leo_size(benchmark, splits), None, None
    provenance_file = files["train"].with_name("provenance.json")
    if provenance_file.exists():
        origin, seen, caveats, images = _read_provenance(provenance_file)
        if images is None:  # `embed` states them, and has compared the images themselves
            seen = seen._replace(classes=stated_by_a_user(seen.classes, splits.values()))
        caveats.insert(0, Caveat(Kind.STAND_IN, f"stand-in features ({origin.removeprefix('stand-in: ')})"))
    elif has_leo_size:
        origin, seen, caveats = LEO_ORIGIN, Seen(list(splits["train"].classes)), []
    else:
        origin = "an unknown extractor"
        text = "features of unknown origin: not the size of LEO's, and with no provenance.json"
        caveats = [Caveat(Kind.NOT_STANDARD, text)]
    if splits["test"].has_names:
        caveats += check_test_classes(benchmark, splits)
    if origin == LEO_ORIGIN:  # its splits are known to be apart, so numbers serve as well as names
        splits = {split: replace(labelled, has_names=True) for split, labelled in splits.items()}
    return Dataset(
        name,
        splits,
        origin,
        caveats,
        folder=files["train"].parent,
        images=images,
        is_whole_benchmark=has_leo_size,
        extractor_saw=seen,
    )
