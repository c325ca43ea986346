"""A user's photos as one flat listing, from a folder or a list, by the rules that data sets are read with."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metashot.data.folders.class_folders import (
    check_no_flat_splits,
    class_folders,
    find_split_folders,
    without_enclosures,
)
from metashot.data.lists.list_files import SUFFIXES, ListFile, read_list
from metashot.data.lists.list_tables import NO_COLUMNS, Columns, how_to_name
from metashot.data.lists.listed_photos import PhotoFinder
from metashot.data.lists.rulings import following_content
from metashot.data.lists.split_lists import find_label_lists
from metashot.data.names import composed, in_one_spelling, is_class
from metashot.data.pixels.decoding import Picture, is_image
from metashot.data.pixels.form import pictures_of
from metashot.data.walking import files_under, is_hidden
from metashot.utils.contents import why_not
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Flag

_SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}


class Listing(NamedTuple):
    pictures: list[Picture]
    labels: list[Any]  # each picture's class, where they have one; None is none of the classes
    notes: list[str]  # what was passed over, or may have been misread
    listed: ListFile | None = None  # the list that gave the labels, with one entry for each picture


def _images_and_strays(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    images: list[Path] = []
    strays: list[Path] = []
    for path in paths:
        if path.name.lower() not in _SYSTEM_FILES:
            (images if is_image(path) else strays).append(path)
    return images, strays


def _loose_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not is_hidden(path.name))


def _passed_over(what: str, paths: Sequence[Path]) -> list[str]:
    return [f"passed over {what}: {some_of(paths)}"] if paths else []


def unlabelled_photos(path: Path) -> Listing:
    """Lists one file, or the photos at any depth of a folder."""
    if path.is_file():
        return Listing(pictures_of([path]), [], [])
    if not path.is_dir():
        raise DataError(f"{path} does not exist. Name a photo, or a folder of photos.")
    images, strays = _images_and_strays(Path(file.path) for file in files_under(path, say=True))
    if not images:
        found = f", only {some_of(stray.name for stray in strays)}" if strays else ""
        raise DataError(f"{path} holds no photos{found}. Name a photo, or a folder of photos.")
    pictures = [Picture(str(image), image) for image in images]
    return Listing(pictures, [], _passed_over("files that are not images", strays))


def _leaves(folder: Path, images: Iterable[Path], known: Collection[str]) -> dict[str, list[Path]]:
    """Lists the photos of each folder that has some, under its name or, if that is not enough, its path."""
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
        if not mixed:
            return []
        return [f"these hold both photos and class folders, so each is a class too: {some_of(mixed)}"]
    nested = [name for name, images in classes.items() if any(image.parent.parent != folder for image in images)]
    if not nested:
        return []
    return [
        f"the photos of {some_of(nested)} lie in subfolders, and each of these counts as one class. "
        f"With {Flag('classes', 'leaves')}, each of the {len(holders):,} deepest folders is a class"
    ]


def _from_list(listed: ListFile, finder: PhotoFinder, elsewhere: Sequence[Path] = ()) -> Listing:
    if not listed.entries or not all(entry.file for entry in listed.entries):
        entry = next((entry for entry in listed.entries if not entry.file), None)
        seen = f"{entry.place} names no photo: it reads {entry.label!r}" if entry else f"{listed.path} names no photo"
        raise DataError(
            f"{seen}. Give the list the columns path and label, or name its own with {how_to_name('path')}."
        )
    if len({entry.split for entry in listed.entries}) > 1:
        raise DataError(f"{listed.path} lists several splits. Save the rows of one as a list of their own.")
    listed = following_content(listed, finder.find, elsewhere)
    pictures = [Picture(str(photo), photo) for photo in finder.photos(listed)]
    return Listing(pictures, [entry.label for entry in listed.entries], [], listed)


def labelled_photos(
    path: Path,
    columns: Columns = NO_COLUMNS,
    may_be_empty: bool = False,
    leaves: bool = False,
    known: Collection[str] = (),
    elsewhere: Sequence[Path] = (),
) -> Listing:
    """Reads a list; or a folder, in which a list beats the names of class folders.

    `may_be_empty` is said of a class; `known` are the classes so far; a photo that has moved may be `elsewhere`.
    """
    if path.is_file():
        if path.suffix.lower() not in SUFFIXES:
            neither = f"{path} is neither a folder of class folders nor a list of photos. Save a list as CSV."
            raise DataError(why_not(path, "folder or list of photos") or neither)
        return _from_list(read_list(path, columns=columns), PhotoFinder(path.parent, anywhere=True), elsewhere)
    if not path.is_dir():
        raise DataError(f"{path} does not exist. Name a folder that holds one folder of photos for each class.")
    if lists := find_label_lists(path, columns):
        if len(lists.files) > 1:
            raise DataError(f"{path} holds splits, not classes: {lists}. Name one, such as {lists.files[0].path}.")
        listing = _from_list(lists.files[0], PhotoFinder(path))
        return listing._replace(notes=[f"the labels of {path} are those in {lists}"])
    return _from_class_folders(without_enclosures(path), may_be_empty, leaves, known)


def _from_class_folders(folder: Path, may_be_empty: bool, leaves: bool, known: Collection[str]) -> Listing:
    if "train" in (splits := find_split_folders(folder)) and len(splits) > 1:
        raise DataError(f"{folder} holds splits, not classes. Name one of them, such as {splits['train']}.")
    check_no_flat_splits(folder)
    loose, strays = _images_and_strays(_loose_files(folder))
    classes: dict[str, list[Path]] = defaultdict(list)
    found_folders = list(class_folders(folder, [folder]))
    spellings = in_one_spelling([name for name, _ in found_folders])
    for (name, files), spelling in zip(found_folders, spellings, strict=True):
        images, others = _images_and_strays(files)
        if not is_class(name):
            loose += images
            continue
        if not images and not may_be_empty:
            found = f", only {some_of(other.name for other in others)}" if others else ""
            raise DataError(f"The class {folder / name} has no photos{found}. Add some, or remove the folder.")
        strays += others
        classes[spelling] += images
    if leaves:
        classes = _leaves(folder, (image for images in classes.values() for image in images), known)
    pictures = [picture for images in classes.values() for picture in pictures_of(images)]
    if not pictures:
        raise DataError(f"{folder} holds no class folders with photos. Put each class's photos in a folder of its own.")
    notes = _passed_over("photos that are in no class folder", loose)
    notes += _passed_over("files that are not images", strays) + _on_nesting(folder, classes, leaves)
    return Listing(pictures, [name for name, images in classes.items() for _ in images], notes)
