"""A user's features as plain arrays, in .npz or .safetensors files."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metashot.data.array_files import SUFFIXES, as_name, names_a_split, read_arrays
from metashot.data.class_split import drawn
from metashot.data.features import checked_rows, labelled_rows
from metashot.data.folders.class_folders import split_named
from metashot.data.labelled import ALL, SPLITS, Dataset, LabelledSet, joined, with_namesakes_merged
from metashot.data.leaks import Seen, stated_by_a_user
from metashot.data.names import in_one_spelling, tidied
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.data.walking import is_hidden
from metashot.utils.console import note
from metashot.utils.contents import SAVING_FEATURES
from metashot.utils.errors import DataError, UserError, some_of

_CHANCE = 0.01  # below which two files' classes are too alike to be different ones


class FeatureFile(NamedTuple):
    rows: LabelledSet
    splits: np.ndarray | None  # of each entry of `rows.order`
    trained_on: list[str] | None


def _column(arrays: Mapping[str, Any], name: str, rows: int, path: Path) -> tuple[list[str], np.ndarray]:
    """Returns a column's distinct values as sorted names, and each row's place among them."""
    column = arrays[name]
    if column.shape not in ((rows,), (rows, 1)):
        raise DataError(f"{path}: {name} has the shape {column.shape}, beside {rows:,} rows. Save one value a row.")
    if column.dtype.kind == "f" and np.any(is_fraction := column % 1 > 0):
        row = np.flatnonzero(is_fraction)[0]
        raise DataError(f"{path}: {name} is {column.ravel()[row]} in row {row}. Save whole numbers or text.")
    values, places = np.unique(column.ravel(), return_inverse=True)
    names, merged = np.unique(in_one_spelling([as_name(value) for value in values.tolist()]), return_inverse=True)
    return names.tolist(), merged[places]


def _split_of_entries(arrays: Mapping[str, Any], labelled: LabelledSet, path: Path) -> np.ndarray:
    names, places = _column(arrays, "split", len(labelled.rows), path)
    used, places = np.unique(places[labelled.order], return_inverse=True)
    stated = [tidied(names[number]) for number in used]
    by_number = {str(number): split for number, split in enumerate(SPLITS)}
    splits = [by_number.get(name) or split_named(name) for name in stated]
    if None in splits:
        raise DataError(
            f"{path} has the split {stated[splits.index(None)]!r}. Write train, val and test, or 0, 1 and 2."
        )
    return np.array(splits)[places]


def _parts(whole: LabelledSet, split_of_entries: np.ndarray, where: Path) -> dict[str, LabelledSet]:
    """Divides a set into splits that share its rows, which may be gigabytes."""
    return {
        split: replace(whole.subset(split_of_entries == split), source=f"the {split} split of {where}")
        for split in SPLITS
        if np.any(split_of_entries == split)
    }


def _files_by_split(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        split = split_named(path.stem.lower().replace("features", "").strip("-_ "))
        if split and path.suffix.lower() in SUFFIXES and not is_hidden(path.name):
            files.setdefault(split, []).append(path)
    return files


def holds_features(path: Path) -> bool:
    """Says whether a path holds features, by its name or the names of its files."""
    return bool(_files_by_split(path)) if path.is_dir() else path.suffix.lower() in SUFFIXES


def _read_file(path: Path) -> FeatureFile:
    arrays = read_arrays(path)
    rows = checked_rows(arrays.pop("features"), path, keeps_half=True)
    labelled = labelled_by(rows, arrays, path)
    splits = _split_of_entries(arrays, labelled, path) if "split" in arrays else None
    trained_on = list(map(as_name, arrays["trained_on"].ravel().tolist())) if "trained_on" in arrays else None
    return FeatureFile(labelled, splits, trained_on)


def _read_folder(folder: Path) -> dict[str, FeatureFile]:
    paths = _files_by_split(folder)
    used = {path for its in paths.values() for path in its}
    visible = [path for path in sorted(folder.iterdir()) if not is_hidden(path.name)]
    others = [path for path in visible if path.suffix.lower() in SUFFIXES and path not in used]
    if parts := [path for path in others if names_a_split(path.stem)]:
        raise DataError(f"{parts[0]} may be a split, or a part of one. Keep one file for each, named as train.npz.")
    if others:
        note(f"passed over {some_of(others)}, which no split is named by")
    files = {}
    for split in filter(paths.__contains__, SPLITS):
        if len(paths[split]) > 1:
            raise DataError(f"{some_of(paths[split])} may each be the {split} split. Move all but one away.")
        file = files[split] = _read_file(paths[split][0])
        if file.splits is not None and np.any(file.splits != split):
            raise DataError(f"{paths[split][0]} has rows of another split than {split}. Name that file alone.")
    return files


def _have_the_same_classes(first: LabelledSet, second: LabelledSet) -> bool:
    """Says whether classes of one number lie nearest to each other far more often than chance would have it."""
    from scipy.special import bdtrc  # it takes a moment to load

    ours, theirs = (np.array([rows.mean(0) for rows in one.rows_by_class()]) for one in (first, second))
    if ours.shape[1] != theirs.shape[1]:
        return False
    nearest = np.argmax(2 * ours @ theirs.T - np.sum(theirs**2, 1), 1)
    matches = sum(name == second.classes[other] for name, other in zip(first.classes, nearest, strict=True))
    shared = len(set(first.classes) & set(second.classes))
    return 2 * matches > shared and bdtrc(matches - 1, shared, 1 / len(theirs)) < _CHANCE


def _told_apart(splits: dict[str, LabelledSet], folder: Path) -> dict[str, LabelledSet]:
    """Renames classes that only share their numbers.

    PyTorch's ImageFolder numbers each split's classes anew. Other code gives each split rows of the same classes.
    """
    uses = [name for one in splits.values() for name in one.classes]
    counts_from_zero = all(
        {"0", "1"} & set(one.classes) and all(map(str.isdigit, one.classes)) for one in splits.values()
    )
    if not counts_from_zero or len(set(uses)) == len(uses):
        return splits
    if any(_have_the_same_classes(*pair) for pair in combinations(splits.values(), 2)):
        return splits
    note(f"the files of {folder} each number their classes anew, and their features differ: they are different classes")
    return {
        split: replace(one, classes=tuple(f"{split}-{name}" for name in one.classes), has_names=False)
        for split, one in splits.items()
    }


def divided_anew(whole: LabelledSet, spec: DataSpec) -> tuple[dict[str, LabelledSet], str]:
    """Returns the splits of `class_split=random` or of all classes, and in words how they came about."""
    if spec.class_split == ALL:
        return {ALL: whole}, "not divided"
    of_classes = drawn(whole.classes, [None] * len(whole.classes), SPLITS[1:], spec.split_seed)
    splits = _parts(whole, np.array(of_classes)[whole.labels], spec.root)
    return splits, f"drawn at random, with split_seed={spec.split_seed}"


def labelled_by(rows: np.ndarray, arrays: Mapping[str, Any], path: Path) -> LabelledSet:
    classes, labels = _column(arrays, "labels", len(rows), path)
    whole = LabelledSet(rows, tuple(classes), np.bincount(labels), np.argsort(labels, kind="stable"), str(path))
    return labelled_rows(whole)


class FeatureArrays(Source):
    holds_images = False
    can_be_divided = True
    needs_data_dir = True

    def find(self, root: Path) -> Path | None:
        return root if root.exists() and holds_features(root) else None

    def by_hand(self, root: Path) -> str:
        return f"Save features by {SAVING_FEATURES}."

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        if spec.class_split not in ("standard", "random", ALL):
            raise UserError("class_split takes lists only for images. Save a `split` array with the features.")
        whole: LabelledSet | None = None
        if folder.is_dir():
            by_split = _read_folder(folder)
            files = list(by_split.values())
            splits = {split: file.rows for split, file in by_split.items()}
            splits = splits if spec.all_way else _told_apart(splits, folder)
            if spec.class_split != "standard":
                whole = with_namesakes_merged(joined(list(splits.values()), str(folder)))
            how = "as its files state"
        else:
            files = [_read_file(folder)]
            whole = files[0].rows
            splits, how = {"test": whole}, "all are test classes"
            if files[0].splits is not None:
                splits, how = _parts(whole, files[0].splits, folder), "as its file states"
        if whole and spec.class_split != "standard":
            splits, how = divided_anew(whole, spec)
        lists = [file.trained_on for file in files if file.trained_on is not None]
        seen = stated_by_a_user([name for names in lists for name in names], splits.values()) if lists else None
        return Dataset(
            spec.name,
            splits,
            "own features",
            lists_classes=True,
            class_split=how,
            uses_split_seed=spec.class_split == "random",
            extractor_saw=Seen(seen),
            shares_classes=spec.all_way,
        )
