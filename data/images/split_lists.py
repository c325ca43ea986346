"""Finds the lists in which a user's files state their split, and the images that those lists name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from metashot.data.images.folders import SPLIT_SPELLINGS
from metashot.data.images.form import ClassPictures, Form, files_under, is_followed, is_hidden, pictures_of, subfolders
from metashot.data.images.list_files import SUFFIXES, Entry, parts_of, read_list
from metashot.data.labelled import SPLITS
from metashot.data.locations import descend
from metashot.data.names import folded, in_one_spelling
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of
from metashot.utils.files import is_named_as_image

ANOTHER_SPLIT = "Or choose the split yourself, with --set=class_split=DIR or --set=class_split=random."
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".yaml", ".yml", ".xml", ".mat", ".npy", ".pkl", ".pickle", ".parquet")
_SPLIT_OF = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
_MOST_DEPTH = 3


class Lists(NamedTuple):
    """Files that together state one split."""

    paths: list[Path]
    entries: list[Entry]

    @property
    def name_files(self) -> bool:
        return any(entry.file for entry in self.entries)

    def __str__(self) -> str:
        return ", ".join(path.name for path in self.paths)


def _is_of_images(folder: Path) -> bool:
    return any(is_named_as_image(file.name) for file in islice(files_under(folder), 10))


def _files_beside_images(folder: Path, depth: int = 0) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        yield from sorted(Path(entry) for entry in entries if not is_hidden(entry.name) and os.path.isfile(entry))
    inner = subfolders(folder) if depth < _MOST_DEPTH else []
    for one in (one for one in inner if is_followed(one, [folder], say=False)):
        # Unzipping leaves a few folders around a data set's own; many folders of images are its classes.
        if not _is_of_images(one) or (len(inner) <= _MOST_DEPTH and subfolders(one)):
            yield from _files_beside_images(one, depth + (len(inner) > 1))


def _groups(folder: Path) -> list[dict[Path, str | None]]:
    """The files that look like a split, each with the split in its name. Those named alike go together."""
    groups = defaultdict[object, dict[Path, str | None]](dict)
    for path in _files_beside_images(folder):
        if path.suffix.lower() in (*SUFFIXES, *_UNREAD_SUFFIXES):
            words = re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
            splits = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
            if len(splits) == 1:
                groups[path.parent, *(word for word in words if word not in _SPLIT_OF)][path] = splits.pop()
            elif {"split", "splits"} & set(words):
                groups[path][path] = None
    return list(groups.values())


def _read(group: dict[Path, str | None]) -> Lists:
    entries, group = [], dict(sorted(group.items(), key=lambda item: SPLITS.index(item[1] or "train")))
    for path, split in group.items():
        listed = read_list(path, split)
        if not listed or not all(entry.split for entry in listed):
            raise DataError(f"{path} does not say which classes are for train, val and test. Mend it.")
        entries += listed
    return Lists(list(group), entries)


def _is_stray(group: dict[Path, str | None], folder: Path) -> bool:
    """A lone file such as `training notes.txt`, in which nothing names a folder or an image."""
    (path, split), *others = group.items()
    if others or split is None:
        return False
    if path.suffix.lower() in SUFFIXES:
        text = folded(path.read_text("utf-8-sig", errors="ignore").replace("\0", ""))
        names = {name for file in files_under(folder) if is_named_as_image(file.name) for name in Path(file).parts[-2:]}
        if not set(map(folded, names)).isdisjoint(map(str.strip, re.split(r'[\n,;|\t"/\\]', text) + text.split())):
            return False
    note(f"passed over {path}, which is named like a split, but lists no class or image that metashot can find")
    return True


def find_lists(folder: Path, is_chosen: bool = False) -> Lists | None:
    """The split that the files in and around `folder` state. `is_chosen` says that the user named this folder."""
    groups = _groups(folder)
    if is_chosen:
        groups = [group for group in groups if next(iter(group)).parent == folder] or groups
    found, faults = [], []
    for group in groups:
        try:
            found += [_read(group)] if is_chosen or not _is_stray(group, folder) else []
        except DataError as error:
            faults.append(str(error))
    whole = [lists for lists in found if {entry.split for entry in lists.entries} == set(SPLITS)]
    if faults and not whole:
        raise DataError(f"This looks like a split, but cannot be read: {faults[0]} {ANOTHER_SPLIT}")
    for fault in faults:
        note(f"passed over a file that looks like a split: {fault}")
    divisions = [{(entry.split, folded(parts_of(entry.label)[-1])) for entry in lists.entries} for lists in found]
    if any(not (first <= other or other <= first) for first in divisions for other in divisions):
        raise DataError(
            f"There are several splits here, which differ: {some_of(lists.paths[0] for lists in found)}. "
            "Name the folder of the one to use, with --set=class_split=DIR."
        )
    return max(found, key=lambda lists: len(lists.entries), default=None)


def _key(parts: Sequence[str]) -> tuple[str, ...]:
    """Lists often have another letter case or extension than the files."""
    name = parts[-1].rpartition(".")[0] if is_named_as_image(parts[-1]) else parts[-1]
    return *map(folded, parts[:-1]), folded(name)


class _Finder:
    """The files under a folder, by every ending of their paths."""

    def __init__(self, root: Path) -> None:
        self._by_ending = defaultdict[tuple[str, ...], list[Path]](list)
        self._folders, holders = set[str](), set[tuple[str, ...]]()
        for file in map(Path, files_under(root, say=True)):
            key = _key((root.name, *file.parts[len(root.parts) :]))
            for start in range(len(key)):
                self._by_ending[key[start:]].append(file)
            if is_named_as_image(file.name):
                self._folders.update(key[1:-1])
                holders.add(key[:-1])
        self._is_flat = len(holders) == 1

    def _candidates(self, entry: Entry) -> list[Path]:
        """A path from another machine ends in ours. It loses only such folders from its start as are not here."""
        key = _key(parts_of(entry.file))
        if len(key) == 1 and folded(entry.label) in self._folders:
            key = (folded(entry.label), *key)
        while key not in self._by_ending and len(key) > (1 if self._is_flat else 2):
            if not self._is_flat and len(key) == 3 and key[0] in self._folders:
                break
            key = key[1:]
        return self._by_ending.get(key, [])

    def __call__(self, entry: Entry) -> Path | None:
        found, name = self._candidates(entry), parts_of(entry.file)[-1]
        for is_closer in (
            lambda path: folded(path.name) == folded(name),
            lambda path: path.name == name,
            lambda path: is_named_as_image(path.name),
            lambda path: entry.split in (_SPLIT_OF.get(part.lower()) for part in path.parts[-3:-1]),
        ):
            found = found if len(found) < 2 else list(filter(is_closer, found)) or found
        return found[0] if len(found) == 1 else None


def _listed_classes(entries: Sequence[Entry], root: Path) -> Iterator[ClassPictures]:
    find, labels, missing = _Finder(root), dict[Path, str](), []
    members = defaultdict[tuple[str | None, str], set[Path]](set)
    for entry, label in zip(entries, in_one_spelling([entry.label for entry in entries]), strict=True):
        if not entry.file or (image := find(entry)) is None:
            missing.append(f"{entry.file or entry.label} ({entry.place})")
        elif labels.setdefault(image, label) != label:
            raise DataError(f"{entry.place}: {entry.file} is both {labels[image]} and {label}. Keep one label.")
        else:
            members[entry.split, label].add(image)
    if missing:
        raise DataError(
            f"These listed files are not in {root}, or are there twice: {some_of(missing)}. "
            "Add the files, or remove the rows."
        )
    return (ClassPictures(*key, pictures_of(list(paths))) for key, paths in members.items())


def listed_files(lists: Lists, folder: Path) -> Form:
    """The images in `folder` that lists of files name."""
    root = descend(folder, "images") or folder
    return Form(
        "lists of files", [*lists.paths, root], lambda: _listed_classes(lists.entries, root), file_per_picture=True
    )
