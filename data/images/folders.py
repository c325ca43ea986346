"""Class folders, with or without train, val and test folders around them."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import DataError
from ..locations import descend
from .decoding import is_named_as_image
from .form import ClassPictures, Form, files_under, pictures_of, subfolders

SPLIT_SPELLINGS = {"train": ("train", "training"), "val": ("val", "validation", "valid"), "test": ("test", "testing")}


def find_split_paths(folder: Path, pattern: str = "{}") -> dict[str, Path]:
    """Those of the three splits' files or folders that exist, however each split is spelt."""
    found = {}
    for split, spellings in SPLIT_SPELLINGS.items():
        paths = [path for spelling in spellings if (path := descend(folder, pattern.format(spelling)))]
        if paths:
            found[split] = paths[0]
    return found


def require_all_splits(found: Mapping[str, Path], folder: Path, pattern: str = "{}") -> None:
    for split in SPLIT_SPELLINGS:
        if split not in found:
            raise DataError(f"{folder / pattern.format(split)} is missing. Put it beside the other splits.")


def _without_enclosure(folder: Path) -> Path:
    """`train/train/…`, as unzipping leaves it, is `train/…`."""
    inner = subfolders(folder)
    return inner[0] if len(inner) == 1 and subfolders(inner[0]) else folder


def _form(splits: Mapping[str, Path] | Mapping[None, Path]) -> Form:
    def classes() -> Iterator[ClassPictures]:
        for split, folder in splits.items():
            for class_folder in subfolders(_without_enclosure(folder)):
                # macOS stores accents decomposed; the class is the same.
                name = unicodedata.normalize("NFC", class_folder.name)
                yield ClassPictures(split, name, pictures_of([Path(file.path) for file in files_under(class_folder)]))

    return Form("class folders", list(splits.values()), classes, file_per_picture=True)


def find_split_folders(folder: Path) -> dict[str, Path]:
    # A folder of photos of trains is a class, not a split: a split holds folders.
    found = {split: path for split, path in find_split_paths(folder).items() if path.is_dir() and subfolders(path)}
    return found if "train" in found and len(found) > 1 else {}


def split_folders(folder: Path) -> Form | None:
    found = find_split_folders(folder)
    if not found:
        return None
    require_all_splits(found, folder)
    return _form(found)


def own_folders(folder: Path) -> Form | None:
    if found := find_split_folders(folder):
        return _form(found)
    with_images = [inner for inner in subfolders(folder) if any(is_named_as_image(f.name) for f in files_under(inner))]
    if len(with_images) == 1:  # it only encloses the classes
        return own_folders(with_images[0])
    return _form({None: folder}) if with_images else None


def divide_classes(stated: list[tuple[str | None, str]], seed: int) -> list[str]:
    """A split for each (split or None, class name). A split with no folder takes its classes from train.

    Test gets 20% and val 16%, as in miniImageNet, but five each where that leaves five to train on.
    """
    splits = [split or "train" for split, _ in stated]
    free = [index for index, split in enumerate(splits) if split == "train"]
    free.sort(key=lambda index: hashlib.sha256(os.fsencode(f"{seed} {stated[index][1]}")).digest())
    missing = {split: share for split, share in (("test", 0.2), ("val", 0.16)) if split not in splits}
    total, least = len(free), min(5, len(free) // (len(missing) + 1))
    for split, share in missing.items():
        for _ in range(max(round(share * total), least)):
            splits[free.pop()] = split
    return splits


def draw_classes(names: list[str], counts: Mapping[str, int], seed: int) -> list[str]:
    splits = ["train"] * len(names)
    free = sorted(range(len(names)), key=lambda index: hashlib.sha256(os.fsencode(f"{seed} {names[index]}")).digest())
    for split, count in counts.items():
        for _ in range(count):
            splits[free.pop()] = split
    return splits
