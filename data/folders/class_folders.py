"""Class folders, with or without train, val and test folders around them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from metashot.data.labelled import SPLITS
from metashot.data.locations import descend
from metashot.data.names import composed
from metashot.data.pixels.form import ClassPictures, Form, pictures_of
from metashot.data.walking import files_under, has_images, is_followed, subfolders
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of
from metashot.utils.files import is_named_as_image

SPLIT_SPELLINGS = {
    "train": ("train", "training", "base", "background"),
    "val": ("val", "validation", "valid", "dev"),
    "test": ("test", "testing", "novel", "evaluation"),
}
_FILLER = r"(?:meta|images?|data|set|split|classes|[\W_])*"


def split_named(name: str) -> str | None:
    """Returns the split that a name such as `Validation` or `meta_test` stands for."""
    patterns = {split: f"{_FILLER}(?:{'|'.join(words)}){_FILLER}" for split, words in SPLIT_SPELLINGS.items()}
    return next((split for split, pattern in patterns.items() if re.fullmatch(pattern, name.lower())), None)


def find_split_paths(folder: Path, pattern: str) -> dict[str, Path]:
    """Returns the three splits' files, however each split is spelt; or none of them."""
    found = {}
    for split, spellings in SPLIT_SPELLINGS.items():
        paths = [path for spelling in spellings if (path := descend(folder, pattern.format(spelling)))]
        if paths:
            found[split] = paths[0]
    if found:
        require_all_splits(found, folder, pattern)
    return found


def require_all_splits(found: Mapping[str, Path], folder: Path, pattern: str = "{}") -> None:
    for split in SPLITS:
        if split not in found:
            raise DataError(f"{folder / pattern.format(split)} is missing. Put it beside the other splits.")


def without_enclosures(folder: Path) -> Path:
    """Skips folders that only enclose another.

    Unzipping leaves `photos/photos/cat`. A lone folder with photos of its own and one folder is a class.
    """
    inner = _image_folders(folder)
    if len(inner) != 1:
        return folder
    below = _image_folders(inner[0])
    has_own_photos = any(map(is_named_as_image, os.listdir(inner[0])))
    return without_enclosures(inner[0]) if len(below) > 1 or (below and not has_own_photos) else folder


def class_folders(folder: Path, trees: Sequence[Path]) -> Iterator[tuple[str, list[Path]]]:
    """Yields each class with its files at any depth. macOS stores accents decomposed; the class is the same."""
    for inner in subfolders(folder):
        if is_followed(inner, trees):
            yield composed(inner.name), [Path(file.path) for file in files_under(inner, trees, say=True)]


def check_no_flat_splits(folder: Path) -> None:
    """Refuses split folders that have no class folders.

    Folders of photos that are named train and test are splits, unless they are two classes among many.
    """
    inner = _image_folders(folder)
    named = {split: path for path in inner if (split := split_named(path.name))}
    plainly = {split for split, path in named.items() if split[:3] in path.name.lower()}
    others = len(inner) - len(named)
    if len(named) > 1 and (not others or (others < len(SPLITS) and "train" in plainly and len(plainly) > 1)):
        raise DataError(
            f"{some_of(path.name for path in named.values())} in {folder} are splits, not classes, and nothing "
            "labels their photos. Put class folders, or a list with the columns path and label, in each."
        )


def _form(splits: Mapping[str, Path] | Mapping[None, Path]) -> Form:
    trees = list(splits.values())

    def classes() -> Iterator[ClassPictures]:
        for split, folder in splits.items():
            lone = _image_folders(folder)
            is_doubled = split and len(lone) == 1 and subfolders(lone[0])  # train/train/…
            for name, files in class_folders(lone[0] if is_doubled else folder, trees):
                yield ClassPictures(split, name, pictures_of(files))

    return Form("class folders", trees, classes, file_per_picture=True)


def _image_folders(folder: Path) -> list[Path]:
    return [inner for inner in subfolders(folder) if is_followed(inner, [folder], say=False) and has_images(inner)]


def find_split_folders(folder: Path) -> dict[str, Path]:
    # A folder of photos of trains is a class, not a split: a split holds folders.
    named = [(split, path) for path in subfolders(folder) if (split := split_named(path.name)) and subfolders(path)]
    plainly = {split for split, path in named if split[:3] in path.name.lower()}  # `train` comes before `base`
    named = [(split, path) for split, path in named if split not in plainly or split[:3] in path.name.lower()]
    found = dict(named)
    if twice := [path for split, path in named if found[split] != path]:
        other = found[split_named(twice[0].name) or ""]
        raise DataError(f"{twice[0]} and {other} are named as the same split. Merge them, or move one away.")
    return {split: found[split] for split in SPLITS if split in found}


def split_folders(folder: Path) -> Form | None:
    """Finds a benchmark's three splits."""
    found = find_split_folders(folder)
    if len(found) < 2:
        return None
    require_all_splits(found, folder)
    return _form(found)


def own_folders(folder: Path) -> Form | None:
    """Finds a user's class folders, with or without split folders around them."""
    with_images = _image_folders(folder)
    found = {split: path for split, path in find_split_folders(folder).items() if _image_folders(path)}
    others = [path for path in with_images if path not in found.values()]
    if len(found) == 1 and others and not all(map(_image_folders, others)):
        raise DataError(
            f"{some_of(found.values())} looks like a split, but the class folders beside it, such as {others[0].name}, "
            "are in none. Move them into a split folder of their own; or if it is a class, rename it."
        )
    if len(found) == 1 and 0 < len(others) < len(SPLITS):
        raise DataError(
            f"{some_of(found.values())} looks like a split, and so does {some_of(others)}, which is not named as one. "
            "Name the split folders train, val and test."
        )
    if len(found) > 1 or (found and not others):
        if others:
            note(f"passed over {some_of(others)}, beside the split folders")
        return _form(found)
    if len(with_images) == 1:
        return own_folders(with_images[0]) if without_enclosures(folder) != folder else None
    check_no_flat_splits(folder)
    return _form({None: folder}) if with_images else None
