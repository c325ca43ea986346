"""Finds a user's photos on disk. It needs no TensorFlow, so mistakes are reported at once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metashot.data.images.decoding import Picture, is_image
from metashot.data.images.folders import find_split_folders
from metashot.data.images.form import files_under, is_followed, is_hidden, pictures_of, subfolders
from metashot.data.names import composed
from metashot.utils.errors import DataError, some_of

_SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}


class Listing(NamedTuple):
    pictures: list[Picture]
    labels: list[Any]  # each picture's class, where they have one; None is none of the classes
    notes: list[str]  # what was passed over, or may have been misread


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


def _leaves(folder: Path, images: Iterable[Path], known: Collection[str]) -> dict[str, list[Path]]:
    """The photos of each folder that has some, under its own name; or under its path, where that name is not enough."""
    groups = defaultdict(list)
    for image in images:
        groups[composed(image.parent.relative_to(folder).as_posix())].append(image)
    names = {path: path.rpartition("/")[2] for path in groups}
    uses = Counter(names.values())
    return {path if uses[name] > 1 or path in known else name: groups[path] for path, name in names.items()}


def _on_nesting(folder: Path, classes: dict[str, list[Path]], leaves: bool) -> list[str]:
    holders = {image.parent for images in classes.values() for image in images}
    if leaves:
        mixed = sorted(holders & {parent for holder in holders for parent in holder.parents})
        return [f"these hold both photos and class folders, so each is a class too: {some_of(mixed)}"] * bool(mixed)
    nested = [name for name, images in classes.items() if any(image.parent.parent != folder for image in images)]
    return [
        f"the photos of {some_of(nested)} lie in subfolders, and each of these counts as one class. "
        f"With --classes=leaves, each of the {len(holders):,} deepest folders is a class"
    ] * bool(nested)


def labelled_photos(
    folder: Path, may_be_empty: bool = False, leaves: bool = False, known: Collection[str] = ()
) -> Listing:
    """A folder of class folders. `may_be_empty` is said of a class; `known` are the classes so far."""
    if not folder.is_dir():
        raise DataError(f"{folder} does not exist. Name a folder that holds one folder of photos for each class.")
    folder = _without_enclosures(folder)
    if "train" in (splits := find_split_folders(folder)) and len(splits) > 1:
        raise DataError(f"{folder} holds splits, not classes. Name one of them, such as {splits['train']}.")
    loose, strays = _images_and_strays(_loose_files(folder))
    classes: dict[str, list[Path]] = defaultdict(list)
    for class_folder in (inner for inner in subfolders(folder) if is_followed(inner, [folder])):
        images, others = _images_and_strays(_files(class_folder, folder))
        if not images and not may_be_empty:
            found = f", only {some_of(other.name for other in others)}" if others else ""
            raise DataError(f"The class {class_folder} has no photos{found}. Add some, or remove the folder.")
        strays += others
        classes[composed(class_folder.name)] += images  # macOS stores accents decomposed; the class is the same
    if leaves:
        classes = _leaves(folder, (image for images in classes.values() for image in images), known)
    pictures = [picture for images in classes.values() for picture in pictures_of(images)]
    if not pictures:
        raise DataError(f"{folder} holds no class folders with photos. Put each class's photos in a folder of its own.")
    notes = _passed_over("photos that are in no class folder", loose)
    notes += _passed_over("files that are not images", strays) + _on_nesting(folder, classes, leaves)
    return Listing(pictures, [name for name, images in classes.items() for _ in images], notes)
