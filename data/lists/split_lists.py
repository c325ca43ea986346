"""Finds the lists in a data set's folder: those that state its split, and those that label its photos."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from metashot.data.folders.class_folders import SPLIT_SPELLINGS, find_split_folders, split_named
from metashot.data.labelled import SPLITS
from metashot.data.lists.list_files import SUFFIXES, Entry, ListFile, read_list
from metashot.data.lists.list_tables import FOLDER, AmbiguousList, Columns, NoList, how_to_name, parts_of, same_groups
from metashot.data.lists.listed_photos import PhotoFinder
from metashot.data.lists.rulings import following_content
from metashot.data.names import folded
from metashot.data.walking import files_under, is_followed, is_hidden, subfolders
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of
from metashot.utils.files import is_named_as_image
from metashot.utils.flags import Change, Flag

_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".yaml", ".yml", ".xml", ".mat", ".npy", ".pkl", ".pickle", ".parquet")
_SPLIT_OF = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
_MOST_DEPTH = 3
Group = dict[Path, str | None]  # files that go together, each with the split that its name or its folder's states


def another_split() -> str:
    return f"Or choose the split yourself, with {Change('class_split', 'DIR')} or {Change('class_split', 'random')}."


class Lists(NamedTuple):
    """Files that together state one split, or one labelling."""

    files: list[ListFile]

    @property
    def entries(self) -> list[Entry]:
        return [entry for listed in self.files for entry in listed.entries]

    @property
    def name_files(self) -> bool:
        return any(listed.names_files for listed in self.files)

    @property
    def division(self) -> set[tuple[str | None, str]]:
        """Each class with its split."""
        return {(entry.split, folded(parts_of(entry.label)[-1])) for entry in self.entries if not entry.may_be_header}

    @property
    def shared_classes(self) -> list[str]:
        """Lists the classes of which it gives each split some images, as ordinary classification does."""
        uses = Counter(label for _, label in {(entry.split, entry.label) for entry in self.entries})
        return sorted(label for label, count in uses.items() if count > 1) if self.name_files else []

    def __str__(self) -> str:
        paths = [listed.path for listed in self.files]
        above = Path(os.path.commonpath([path.parent for path in paths]))
        return ", ".join(path.relative_to(above).as_posix() for path in paths)


def _is_of_images(folder: Path) -> bool:
    return any(is_named_as_image(file.name) for file in islice(files_under(folder), 10))


def _files_beside_images(folder: Path, depth: int = 0) -> Iterator[Path]:
    names = [name for name in os.listdir(folder) if not is_hidden(name)]
    listed = sorted(name for name in names if name.lower().endswith((*SUFFIXES, *_UNREAD_SUFFIXES)))
    of_one_image = {os.path.splitext(name)[0] for name in names if is_named_as_image(name)} if listed else ()
    for name in listed:
        if os.path.splitext(name)[0] not in of_one_image and os.path.isfile(folder / name):
            yield folder / name
    inner = subfolders(folder) if depth < _MOST_DEPTH else []
    for one in (one for one in inner if is_followed(one, [folder], say=False)):
        # Unzipping leaves a few folders around a data set's own; many folders of images are its classes.
        if not _is_of_images(one) or (len(inner) <= _MOST_DEPTH and subfolders(one)):
            yield from _files_beside_images(one, depth + (len(inner) > 1))
        elif len(inner) == 1 or split_named(one.name) or one.name.lower() == "images":
            yield from _files_beside_images(one, _MOST_DEPTH)


class _Found(NamedTuple):
    splits: list[Group]  # named like a split
    others: list[Group]


def _groups(folder: Path) -> _Found:
    """Groups the files that are named alike, but for their split."""
    splits, others = defaultdict[object, Group](dict), defaultdict[object, Group](dict)
    for path in _files_beside_images(folder):
        words = re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
        named = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
        if len(named) == 1:
            splits[path.parent, *(word for word in words if word not in _SPLIT_OF)][path] = named.pop()
        elif {"split", "splits"} & set(words):
            splits[path][path] = None
        elif path.suffix.lower() in SUFFIXES and "submission" not in words:  # Kaggle's has made-up labels
            split = split_named(path.parent.name) if path.parent != folder else None
            others[(path.parent.parent, path.name) if split else path][path] = split
    return _Found(list(splits.values()), list(others.values()))


def _read(group: Group, columns: Columns) -> Lists:
    in_order = sorted(group.items(), key=lambda item: SPLITS.index(item[1] or "train"))
    return Lists([read_list(path, split, columns) for path, split in in_order])


def _read_split(group: Group, columns: Columns) -> Lists:
    lists = _read(group, columns)
    for listed in lists.files:
        if not listed.entries or not all(entry.split for entry in listed.entries):
            raise DataError(f"{listed.path} does not say which classes are for train, val and test. Mend it.")
    return lists


def _mentions_an_image_or_class(path: Path, folder: Path, classes_count: bool = True) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    with path.open(encoding="utf-8-sig", errors="ignore") as file:
        text = folded(file.read(2**20).replace("\0", ""))
    words = set(map(str.strip, re.split(r'[\n,;|\t"/\\]', text) + text.split()))
    has_label_header = bool(re.search("label|class", text[:1000]))
    for image in files_under(folder):
        stem, parent = os.path.splitext(image.name)[0], os.path.basename(os.path.dirname(image))
        names = [image.name, parent] if classes_count else [image.name]
        if has_label_header or not stem.isdigit():  # any table has numbers in it
            names.append(stem)
        if is_named_as_image(image.name) and not words.isdisjoint(map(folded, names)):
            return True
    return False


def _is_stray(group: Group, folder: Path) -> bool:
    """Recognises a lone file such as `training notes.txt`, in which nothing names a folder or an image."""
    (path, split), *others = group.items()
    if others or split is None or _mentions_an_image_or_class(path, folder):
        return False
    note(f"passed over {path}, which is named like a split, but lists no class or image that metashot can find")
    return True


def find_split_lists(folder: Path, columns: Columns, is_chosen: bool = False, all_way: bool = False) -> Lists | None:
    """Returns the split of the classes that the files in `folder` state.

    `is_chosen` says that the user named this folder. With `all_way`, lists that divide each class's images come first.
    """
    groups = _groups(folder).splits
    if is_chosen:
        groups = [group for group in groups if next(iter(group)).parent == folder] or groups
    found, faults = [], []
    for group in groups:
        try:
            found += [_read_split(group, columns)] if is_chosen or not _is_stray(group, folder) else []
        except DataError as error:
            is_unread = all(path.suffix.lower() in _UNREAD_SUFFIXES for path in group)
            if not is_chosen and (isinstance(error, NoList) or is_unread) and len(find_split_folders(folder)) > 1:
                note(f"the split is that of the folders. {error}")
            elif not is_chosen and isinstance(error, NoList) and len(group) == 1:
                note(f"passed over a file that is named like a split: {error}")
            else:
                faults.append(str(error))
    if faults and not any({split for split, _ in lists.division} == set(SPLITS) for lists in found):
        raise DataError(f"This looks like a split, but cannot be read: {faults[0]} {another_split()}")
    for fault in faults:
        note(f"passed over a file that looks like a split: {fault}")
    of_images = [lists for lists in found if lists.shared_classes]
    found = [lists for lists in found if not lists.shared_classes]
    if all_way and len(of_images) > 1:
        raise DataError(f"There are several splits here: {some_of(of_images)}. Move all but one away.")
    if all_way and of_images:
        return of_images[0]
    if of_images and not found:
        raise DataError(
            f"{of_images[0]} give the same classes to several splits: {some_of(of_images[0].shared_classes)}. "
            f"Few-shot learning must test on new ones. Keep each class in one split only. {another_split()} "
            f"To take the lists as they are, evaluate with {Flag('all_way')}."
        )
    if of_images:
        note(f"the split is that of {found[0]}, since {of_images[0]} divide each class's images, and not the classes")
    divisions = [lists.division for lists in found]
    if any(not (first <= other or other <= first) for first in divisions for other in divisions):
        raise DataError(
            f"There are several splits here, which differ: {some_of(lists.files[0].path for lists in found)}. "
            f"Name the folder of the one to use, with {Change('class_split', 'DIR')}."
        )
    return max(found, key=lambda lists: len(lists.entries), default=None)


def _of_photos(group: Group, folder: Path, columns: Columns) -> Lists | None:
    """Returns the group, if it gives a label to photos of this folder. Notes and tables of other things are strays."""
    if not any(_mentions_an_image_or_class(path, folder, classes_count=False) for path in group):
        return None
    try:
        lists = _read(group, columns)
    except AmbiguousList as error:
        raise DataError(f"{error} If the folders are the classes, give {FOLDER} as the label column.") from None
    except DataError as error:
        note(f"passed over a file that names photos, but cannot be read as a list: {error}")
        return None
    if any(listed.holds_predictions for listed in lists.files):
        note(f"passed over {lists}, whose labels are a model's")
        return None
    return lists if all(entry.file for entry in lists.entries) and lists.entries else None


def _repeats_the_folders(labels: Sequence[str], photos: Sequence[Path]) -> bool:
    if all(folded(label) in map(folded, photo.parts[:-1]) for label, photo in zip(labels, photos, strict=True)):
        return True
    return all(map(str.isdigit, labels)) and same_groups(labels, [str(photo.parent) for photo in photos])


def _check_it_beats_the_folders(lists: Lists, photos: Sequence[Path], folder: Path) -> None:
    holders = {photo.parent for photo in photos}
    unlisted = sum(is_named_as_image(file.name) for file in files_under(folder)) - len(set(photos))
    has_class_folders = len([holder for holder in holders if not split_named(holder.name)]) > 1
    first = lists.entries[0]
    if has_class_folders and (unlisted > 0 or not all(listed.names_its_labels for listed in lists.files)):
        part = f", and leaves out {unlisted:,} photos" if unlisted > 0 else ""
        raise DataError(
            f"The classes in {folder} may be its folders or the labels in {lists}, which calls {first.file} "
            f"{first.label!r}{part}. Name the label column, or {FOLDER} for the folders, with {how_to_name('label')}."
        )
    if unlisted > 0:
        note(f"left out {unlisted:,} photos of {folder} that are not in {lists}")


def find_label_lists(folder: Path, columns: Columns) -> Lists | None:
    """Returns the lists in `folder` that label its photos, unless they only repeat the names of class folders."""
    if columns.label == FOLDER:
        return None
    finder, labellings = PhotoFinder(folder), []
    found = _groups(folder)
    for group in (*found.splits, *found.others):
        lists = _of_photos(group, folder, columns)
        if not lists:
            continue
        lists = Lists([following_content(listed, finder.find) for listed in lists.files])
        located = [(entry.label, finder.find(entry, listed.path)) for listed in lists.files for entry in listed.entries]
        labels = [label for label, photo in located if photo]
        if not _repeats_the_folders(labels, [photo for _, photo in located if photo]):
            # This names any photo that is missing.
            photos = [photo for listed in lists.files for photo in finder.photos(listed)]
            labellings.append((lists, photos, set(zip(photos, labels, strict=True))))
    if not labellings:
        return None
    lists, photos, pairs = max(labellings, key=lambda labelling: len(labelling[2]))
    if differing := [other for other, _, its_pairs in labellings if not its_pairs <= pairs]:
        raise DataError(f"{lists} and {differing[0]} label the photos of {folder} differently. Move one away.")
    if not columns.label:
        _check_it_beats_the_folders(lists, photos, folder)
    return lists
