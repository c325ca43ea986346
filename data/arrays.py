"""A user's features as plain arrays, in .npz or .safetensors files."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import xxhash

from metashot.data.features import checked_rows
from metashot.data.images.division import drawn
from metashot.data.images.folders import split_named
from metashot.data.images.form import is_hidden
from metashot.data.labelled import ALL, SPLITS, Dataset, LabelledSet, joined
from metashot.data.leaks import Seen
from metashot.data.names import in_one_spelling
from metashot.data.safe_pickle import as_text
from metashot.data.source import Reading, Source
from metashot.utils.cache import cache_root, writing_to_cache
from metashot.utils.errors import DAMAGED_ARCHIVE, DataError, UserError, some_of
from metashot.utils.files import replace_atomically

SUFFIXES = (".npz", ".safetensors")
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".plk")
_NAMES = ("features", "labels", "split", "trained_on")
_HOW_TO_SAVE = 'numpy.savez("features.npz", features=features, labels=labels)'


def _read_npz(path: Path) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as archive:
        try:
            return {name: archive[name] if name in _NAMES else None for name in archive.files}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{path} holds pickled objects, which could run code, so it was not read. NumPy pickles rows of uneven "
                "width, and a pandas column of text. Save rows of one width, and text by numpy.asarray(labels, str)."
            ) from None


def _read_safetensors(path: Path) -> dict[str, Any]:
    """That format has no arrays of text, so text comes as JSON lists in its metadata."""
    import ml_dtypes  # noqa: F401  # it teaches NumPy bfloat16, and is slow to load

    with safetensors.safe_open(path, "numpy", backend="pread") as file:  # mapping it would hold it twice
        arrays = {name: file.get_tensor(name) if name in _NAMES else None for name in file.keys()}  # noqa: SIM118
        texts = {name: np.array(json.loads(text)) for name, text in (file.metadata() or {}).items() if name in _NAMES}
    return arrays | texts


def _read_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in PICKLE_SUFFIXES:
        load = "torch.load(FILE)" if path.suffix.lower() in (".pt", ".pth") else 'pickle.load(open(FILE, "rb"))'
        raise DataError(
            f"{path} is a pickle, which could run code. If you trust it, convert it with these two lines, "
            f"changing the first to fit what it holds:\n  features, labels = {load}\n  {_HOW_TO_SAVE}"
        )
    try:
        arrays = _read_npz(path) if path.suffix.lower() == ".npz" else _read_safetensors(path)
    except (*DAMAGED_ARCHIVE, TypeError, safetensors.SafetensorError) as error:
        raise DataError(f"{path} is damaged, or is not a {path.suffix} file ({error}). Save it again.") from None
    if not {"features", "labels"} <= arrays.keys():
        raise DataError(
            f"{path} has {some_of(arrays) or 'no arrays'}, not features and labels. Save it by {_HOW_TO_SAVE}."
        )
    return arrays


def _as_name(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return as_text(value) if isinstance(value, bytes) else str(value)


def _column(arrays: Mapping[str, Any], name: str, rows: int, path: Path) -> tuple[list[str], np.ndarray]:
    """Its distinct values as sorted names, and each row's place among them."""
    column = arrays[name]
    if column.shape not in ((rows,), (rows, 1)):
        raise DataError(f"{path}: {name} has the shape {column.shape}, beside {rows:,} rows. Save one value a row.")
    if column.dtype.kind == "f" and not np.all(column == np.round(column)):
        row = np.flatnonzero(column != np.round(column))[0]
        raise DataError(f"{path}: {name} is {column.ravel()[row]} in row {row}. Save whole numbers or text.")
    values, places = np.unique(column.ravel(), return_inverse=True)
    names, merged = np.unique(in_one_spelling([_as_name(value) for value in values.tolist()]), return_inverse=True)
    return names.tolist(), merged[places]


def _split_of_rows(arrays: Mapping[str, Any], rows: int, path: Path) -> np.ndarray:
    stated, places = _column(arrays, "split", rows, path)
    by_number = {str(number): split for number, split in enumerate(SPLITS)}
    splits = [by_number.get(name) or split_named(name) for name in stated]
    if None in splits:
        raise DataError(
            f"{path} has the split {stated[splits.index(None)]!r}. Write train, val and test, or 0, 1 and 2."
        )
    return np.array(splits)[places]


def _parts(whole: LabelledSet, split_of_entries: np.ndarray, where: Path) -> dict[str, LabelledSet]:
    """They share the rows of `whole`, which may be gigabytes."""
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
    """By its name, or the names of its files."""
    return bool(_files_by_split(path)) if path.is_dir() else path.suffix.lower() in (*SUFFIXES, *PICKLE_SUFFIXES)


def _read_file(path: Path) -> tuple[LabelledSet, dict[str, Any]]:
    arrays = _read_arrays(path)
    rows = checked_rows(arrays.pop("features"), path, keeps_half=True)
    classes, labels = _column(arrays, "labels", len(rows), path)
    return LabelledSet(rows, tuple(classes), np.bincount(labels), np.argsort(labels, kind="stable"), str(path)), arrays


def _read_folder(folder: Path) -> tuple[dict[str, LabelledSet], dict[str, Any]]:
    files, splits, arrays = _files_by_split(folder), {}, dict[str, Any]()
    for split in filter(files.__contains__, SPLITS):
        if len(files[split]) > 1:
            raise DataError(f"{some_of(files[split])} may each be the {split} split. Move all but one away.")
        splits[split], its_arrays = _read_file(files[split][0])
        arrays |= its_arrays
    uses = [name for one in splits.values() for name in one.classes]
    counts_from_zero = all(
        {"0", "1"} & set(one.classes) and all(map(str.isdigit, one.classes)) for one in splits.values()
    )
    if counts_from_zero and len(set(uses)) < len(uses):  # as PyTorch's ImageFolder numbers each split's classes anew
        for split, one in splits.items():
            splits[split] = replace(one, classes=tuple(f"{split}-{name}" for name in one.classes), has_names=False)
    return splits, arrays


class FeatureArrays(Source):
    holds_images = False
    can_be_divided = True
    needs_data_dir = True

    def find(self, root: Path) -> Path | None:
        return root if root.exists() and holds_features(root) else None

    def by_hand(self, root: Path) -> str:
        return f"Save features by {_HOW_TO_SAVE}."

    def read(self, name: str, folder: Path, options: Reading) -> Dataset:
        if options.class_split not in ("standard", "random", ALL):
            raise UserError("class_split takes lists only for images. Save a `split` array with the features.")
        if folder.is_dir():
            splits, arrays = _read_folder(folder)
            whole = None if options.class_split == "standard" else joined(list(splits.values()), str(folder))
            how = "as its files state"
        else:
            whole, arrays = _read_file(folder)
            splits, how = {"test": whole}, "all are test classes"
            if "split" in arrays:
                splits = _parts(whole, _split_of_rows(arrays, len(whole.rows), folder)[whole.order], folder)
                how = "as its file states"
        if whole and options.class_split == ALL:
            splits, how = {ALL: whole}, "not divided"
        elif whole and options.class_split == "random":
            of_classes = drawn(whole.classes, [None] * len(whole.classes), SPLITS[1:], options.split_seed)
            splits = _parts(whole, np.array(of_classes)[whole.labels], folder)
            how = f"drawn at random, with split_seed={options.split_seed}"
        seen = list(map(_as_name, arrays["trained_on"].ravel().tolist())) if "trained_on" in arrays else None
        return Dataset(
            name,
            splits,
            "own features",
            lists_classes=True,
            class_split=how,
            uses_split_seed=options.class_split == "random",
            extractor_saw=Seen(seen),
        )


def cached_file(features: Any, labels: Any) -> Path:
    """A program's arrays as a file, so that a run on them can be resumed and scored later."""
    try:
        arrays = {
            "features": np.ascontiguousarray(features, np.float32),
            "labels": np.array(np.asarray(labels).tolist()),
        }
    except (ValueError, TypeError) as error:
        raise DataError(f"dataset: give features [rows, width] of one width, and one label a row ({error}).") from None
    digest = xxhash.xxh3_128(repr([(array.shape, array.dtype) for array in arrays.values()]).encode())
    for array in arrays.values():
        digest.update(array.reshape(-1).view(np.uint8).data)
    path = cache_root() / "arrays" / f"{digest.hexdigest()}.npz"
    if not path.exists():
        with writing_to_cache(), replace_atomically(path) as file:
            np.savez(file, features=arrays["features"], labels=arrays["labels"])
    return path
