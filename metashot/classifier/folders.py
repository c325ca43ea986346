"""Finds a user's photos on disk. It needs no TensorFlow, so mistakes are reported at once."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from metashot.data.errors import DataError, some_of
from metashot.data.images.decoding import Picture, is_image
from metashot.data.images.folders import find_split_folders
from metashot.data.images.form import files_under, is_followed, is_hidden, pictures_of, subfolders
from metashot.data.names import composed, folded

_SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}


class Listing(NamedTuple):
    pictures: list[Picture]
    labels: list[str]  # each picture's class, where folders give one
    notes: list[str]  # what was passed over


def _images_and_strays(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    images: list[Path] = []
    strays: list[Path] = []
    for path in paths:
        if path.name.lower() not in _SYSTEM_FILES:
            (images if is_image(path) else strays).append(path)
    return images, strays


def _files(folder: Path, *trees: Path) -> Iterable[Path]:
    return (Path(file.path) for file in files_under(folder, trees, say=True))


def _loose_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not is_hidden(path.name))


def _passed_over(what: str, paths: Sequence[Path]) -> list[str]:
    return [f"passed over {what}: {some_of(paths)}"] if paths else []


def unlabelled_photos(path: Path) -> Listing:
    """One file, or the photos at any depth of a folder."""
    if path.is_file():
        return Listing(pictures_of([path]), [], [])
    if not path.is_dir():
        raise DataError(f"{path} does not exist. Name a photo, or a folder of photos.")
    images, strays = _images_and_strays(_files(path))
    if not images:
        found = f", only {some_of(stray.name for stray in strays)}" if strays else ""
        raise DataError(f"{path} holds no photos{found}. Name a photo, or a folder of photos.")
    pictures = [Picture(str(image), image) for image in images]
    return Listing(pictures, [], _passed_over("files that are not images", strays))


def _without_enclosures(folder: Path) -> Path:
    """Unzipping leaves `photos/photos/cat`. A lone folder with photos of its own and one folder is a class."""
    inner = subfolders(folder)
    if len(inner) != 1 or inner[0].is_symlink():
        return folder
    below = subfolders(inner[0])
    encloses = len(below) > 1 or (below and not _images_and_strays(_loose_files(inner[0]))[0])
    return _without_enclosures(inner[0]) if encloses else folder


def labelled_photos(folder: Path, may_be_empty: bool = False) -> Listing:
    """A folder of class folders. `may_be_empty` is said of a class."""
    if not folder.is_dir():
        state = "is a file" if folder.exists() else "does not exist"
        raise DataError(f"{folder} {state}. Name a folder that holds one folder of photos for each class.")
    folder = _without_enclosures(folder)
    if "train" in (splits := find_split_folders(folder)) and len(splits) > 1:
        raise DataError(f"{folder} holds splits, not classes. Name one of them, such as {splits['train']}.")
    loose, strays = _images_and_strays(_loose_files(folder))
    pictures, labels = [], []
    for class_folder in (inner for inner in subfolders(folder) if is_followed(inner, [folder])):
        images, others = _images_and_strays(_files(class_folder, folder))
        if not images and not may_be_empty:
            found = f", only {some_of(other.name for other in others)}" if others else ""
            raise DataError(f"The class {class_folder} has no photos{found}. Add some, or remove the folder.")
        strays += others
        pictures += pictures_of(images)
        # macOS stores accents decomposed; the class is the same.
        labels += [composed(class_folder.name)] * len(images)
    if not pictures:
        raise DataError(f"{folder} holds no class folders with photos. Put each class's photos in a folder of its own.")
    notes = _passed_over("photos that are in no class folder", loose) + _passed_over(
        "files that are not images", strays
    )
    return Listing(pictures, labels, notes)


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The place in `classes` of each folder's name. Letter case counts only where two classes differ in it."""
    loose = list(map(folded, classes))
    numbers = {name: number for number, name in enumerate(loose) if loose.count(name) == 1}
    exact = {composed(name): number for number, name in enumerate(classes)}
    found = [exact.get(composed(label), numbers.get(folded(label), -1)) for label in labels]
    if unknown := sorted({label for label, number in zip(labels, found, strict=True) if number < 0}):
        raise DataError(
            f"The classifier has no class {some_of(unknown)}; it knows {some_of(classes, 20)}. "
            "Rename or remove those test folders."
        )
    return found
