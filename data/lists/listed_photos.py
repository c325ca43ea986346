"""From the rows of a list to the photos that they name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from metashot.data.folders.class_folders import find_split_folders, split_named
from metashot.data.lists.list_files import Entry, ListFile, read_list
from metashot.data.lists.list_tables import Columns, parts_of
from metashot.data.lists.rulings import following_content
from metashot.data.names import folded, in_one_spelling
from metashot.data.pixels.form import ClassPictures, Form, pictures_of
from metashot.data.walking import files_under, has_images, subfolders
from metashot.utils.errors import DataError, some_of
from metashot.utils.files import is_named_as_image
from metashot.utils.flags import Change
from metashot.utils.text import from_cell, plain


def _key(parts: Sequence[str]) -> tuple[str, ...]:
    """Lists often have another letter case or extension than the files, or no extension."""
    name = parts[-1].rpartition(".")[0] if is_named_as_image(parts[-1]) else parts[-1]
    return *map(folded, parts[:-1]), folded(name)


class _Index:
    """The files under a folder, by every ending of their paths."""

    def __init__(self, root: Path) -> None:
        self._by_ending = defaultdict[tuple[str, ...], list[Path]](list)
        self._folders, holders = set[str](), set[tuple[str, ...]]()
        for file in map(Path, files_under(root, say=True)):
            key = _key((root.absolute().name, *file.parts[len(root.parts) :]))
            for start in range(len(key)):
                self._by_ending[key[start:]].append(file)
            if is_named_as_image(file.name):
                self._folders.update(key[1:-1])
                holders.add(key[:-1])
        self._is_flat = len(holders) == 1

    def candidates(self, entry: Entry) -> list[Path]:
        """Lists the files that an entry may mean.

        A path from another machine ends in ours. It loses only such folders from its start as are not here.
        """
        key = _key(parts_of(entry.file))
        if len(key) == 1 and folded(entry.label) in self._folders:
            key = (folded(entry.label), *key)
        while key not in self._by_ending and len(key) > (1 if self._is_flat else 2):
            if not self._is_flat and len(key) == 3 and key[0] in self._folders:
                break
            key = key[1:]
        return self._by_ending.get(key, [])

    def find(self, entry: Entry) -> Path | None:
        found, name = self.candidates(entry), parts_of(entry.file)[-1]
        for is_closer in (
            lambda path: folded(path.name) == folded(name),
            lambda path: path.name == name,
            lambda path: is_named_as_image(path.name),
            lambda path: entry.split in map(split_named, path.parts[-3:-1]),
        ):
            found = found if len(found) < 2 else list(filter(is_closer, found)) or found
        return found[0] if len(found) == 1 else None


class PhotoFinder:
    """A path starts from its list's folder. One that leads nowhere is looked for under `root`.

    With `anywhere`, it may also start from the current folder, as those that `predict` writes do, or leave `root`.
    """

    def __init__(self, root: Path, anywhere: bool = False) -> None:
        self._root, self._anywhere = root, anywhere

    @cached_property
    def _index(self) -> _Index:
        return _Index(self._root)

    def _as_written(self, entry: Entry, base: Path) -> Path | None:
        for form in (entry.file, from_cell(entry.file), os.path.join("", *parts_of(entry.file))):
            path = base / os.path.expanduser(form)
            is_allowed = self._anywhere or not (os.path.isabs(form) or ".." in parts_of(form))
            if is_allowed and os.path.isfile(path):
                return path
        return None

    def find(self, entry: Entry, listed_in: Path) -> Path | None:
        if not entry.file:
            return None
        beside = self._as_written(entry, listed_in.parent)
        here = self._as_written(entry, Path()) if self._anywhere else None
        if here and beside and not here.samefile(beside):
            raise DataError(f"{entry.place} may mean {here} or {beside}. Write the whole path, or move the list.")
        return here or beside or self._index.find(entry)

    def photos(self, listed: ListFile) -> list[Path]:
        """Finds one file for each entry."""
        found = [self.find(entry, listed.path) for entry in listed.entries]
        missing = [entry for entry, photo in zip(listed.entries, found, strict=True) if photo is None]
        if garbled := [entry for entry in missing if plain(entry.file) != entry.file]:
            raise DataError(f"{garbled[0].place}: the path is not UTF-8 text. Save the list as UTF-8.")
        if missing:
            shown = some_of(f"{entry.file or entry.label} ({entry.place})" for entry in missing)
            cure = ", or run the command from the folder in which their paths start" if self._anywhere else ""
            raise DataError(
                f"These listed files are not in {self._root.absolute()}, or are there twice: {shown}. "
                f"Add the files, or remove the rows{cure}."
            )
        return [photo for photo in found if photo]


def _listed_classes(lists: Sequence[ListFile], finder: PhotoFinder) -> Iterator[ClassPictures]:
    labels = dict[Path, str]()
    entries = [entry for listed in lists for entry in listed.entries]
    photos = [photo for listed in lists for photo in finder.photos(listed)]
    members = defaultdict[tuple[str | None, str], set[Path]](set)
    for entry, photo, label in zip(entries, photos, in_one_spelling([entry.label for entry in entries]), strict=True):
        if labels.setdefault(photo, label) != label:
            raise DataError(f"{entry.place}: {entry.file} is both {labels[photo]} and {label}. Keep one label.")
        members[entry.split, label].add(photo)
    return (ClassPictures(*key, pictures_of(list(paths))) for key, paths in members.items())


def _check_no_split_is_dropped(lists: Sequence[ListFile], folder: Path) -> None:
    """Refuses lists that leave a split out, as in Tiny ImageNet, where only val has a list."""
    listed = {entry.split for one in lists for entry in one.entries}
    named = {folded(part) for one in lists for entry in one.entries for part in parts_of(entry.file)[:-1]}
    labels = {folded(entry.label) for one in lists for entry in one.entries if entry.split is None}
    for split, path in find_split_folders(folder).items():
        classes = [inner for inner in subfolders(path) if has_images(inner)]
        is_covered = split in listed or folded(path.name) in named or any(folded(one.name) in labels for one in classes)
        if len(classes) > 1 and not is_covered:
            raise DataError(
                f"{some_of(one.path for one in lists)} would leave out the class folders in {path}. Give every split "
                f"a list, or every split class folders; or name {path} alone as the data set."
            )


def listed_files(lists: Sequence[ListFile], folder: Path, columns: Columns) -> Form:
    """Returns the images in `folder` that lists of files name."""
    _check_no_split_is_dropped(lists, folder)
    images = next((inner for inner in folder.iterdir() if inner.name.lower() == "images" and inner.is_dir()), None)
    root = images if images and not any(split_named(listed.path.parent.name) for listed in lists) else folder
    description = "lists of files" + (f", by the columns {' and '.join(filter(None, columns))}" if any(columns) else "")
    sources = [*(listed.path for listed in lists), root]
    return Form(
        description,
        sources,
        lambda: _listed_classes(lists, PhotoFinder(root)),
        file_per_picture=True,
        is_from_lists=True,
    )


def photos_of_list(path: Path, columns: Columns) -> Form:
    """Reads a list that a user has named, whose photos may lie anywhere."""
    listed, finder = read_list(path, columns=columns), PhotoFinder(path.parent, anywhere=True)
    listed = following_content(listed, finder.find)
    if not listed.names_files:
        raise DataError(f"{path} names no photo. Give the list the columns path and label.")
    if listed.holds_predictions:
        raise DataError(
            f"The labels in {path} are a model's. If you have checked them, add {Change('label_column', 'label')}."
        )
    description = "a list of files" + (
        f", by the columns {' and '.join(filter(None, columns))}" if any(columns) else ""
    )
    sources = [file.absolute() for file in (path, *finder.photos(listed))]
    return Form(description, sources, lambda: _listed_classes([listed], finder), True, is_from_lists=True)
