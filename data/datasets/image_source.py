"""Finds a data set of images, downloads it, and reads it in whichever form it lies."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from metashot.data.benchmarks import check_test_classes, standard_classes
from metashot.data.caveats import Caveat, Kind
from metashot.data.class_split import Splits, as_listed, completed, drawn
from metashot.data.download import Expected, downloads
from metashot.data.folders.class_folders import find_split_folders, own_folders, split_folders
from metashot.data.labelled import ALL, SPLITS, Dataset
from metashot.data.lists.list_files import SUFFIXES as LIST_SUFFIXES
from metashot.data.lists.list_tables import FOLDER, Columns
from metashot.data.lists.listed_photos import listed_files, photos_of_list
from metashot.data.lists.split_lists import Lists, another_split, find_label_lists, find_split_lists
from metashot.data.names import folded
from metashot.data.pixels.cache import CachedClass, cached_images
from metashot.data.pixels.form import Form
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.data.walking import has_images, subfolders
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Change

_MOST_ENCLOSURES = 4


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _chosen_lists(class_split: str, columns: Columns) -> Lists:
    path = Path(class_split).expanduser()
    if lists := path.is_dir() and find_split_lists(path, columns, is_chosen=True):
        return lists
    raise DataError(
        f"class_split is {class_split!r}, which {'holds no lists' if path.is_dir() else 'is not a folder'}. "
        "Give standard, random, or a folder with train.txt, val.txt and test.txt."
    )


class Division(NamedTuple):
    splits: Splits  # of each class
    how: str  # in words
    uses_seed: bool


class _Found(NamedTuple):
    form: Form
    lists: Lists | None  # of classes, which are still to be applied


@dataclass(frozen=True)
class ImageSource(Source):
    """All that is particular to one set of images."""

    title: str | None  # None for a user's own classes
    forms: Sequence[Callable[[Path], Form | None]]
    layout: str  # the forms, in words
    folder_names: Sequence[str] = ()
    images: int = 0  # in the whole benchmark
    image_size: int = 84
    channels: int = 3
    inverted: bool = False
    quarter_turns: bool = False  # whether each class of each task is turned at random
    by_content: bool = False
    needs_data_dir: bool = False
    has_standard_split: bool = False  # in data/splits
    takes_listed_files: bool = True
    split_name: str = "the standard split"
    random_split: Mapping[str, int] | None = None  # how many classes `class_split=random` draws for val and test
    urls: Mapping[str, Expected] = field(default_factory=dict)
    must_be_unzipped: bool = False  # once it is downloaded
    can_be_divided = True
    known: ClassVar[Sequence["ImageSource"]] = ()  # all those that have names, which may lie side by side

    @property
    def is_public(self) -> bool:
        return bool(self.urls)

    def _form(self, folder: Path) -> Form | None:
        return next(filter(None, (form(folder) for form in self.forms)), None)

    def has_own_form(self, folder: Path) -> bool:
        """Says whether the folder has a form in which no other data set comes."""
        return bool(self.title) and any(form(folder) for form in self.forms if form is not split_folders)

    def _is_named(self, folder: Path) -> bool:
        return plain_name(folder.name) in map(plain_name, self.folder_names)

    def _is_any_sets(self, folder: Path) -> bool:
        return any(source._is_named(folder) for source in self.known)

    def holds(self, folder: Path) -> bool:
        """Says whether the folder is this data set's.

        A data root also has images in it, so a benchmark takes bare class folders only under its own name.
        """
        if self._form(folder):
            return True
        if not self.takes_listed_files:
            return False
        is_its_own = self.title is None or any(map(self._is_named, (folder, folder.parent)))
        is_root = any(self._is_any_sets(inner) for inner in subfolders(folder))
        if not has_images(folder):
            return False
        return is_its_own or (not is_root and bool(find_split_lists(folder, Columns())))

    def _candidates(self, folder: Path, depth: int = 0) -> Iterator[Path]:
        """Yields folders named after the benchmark, what `folder` merely encloses, and `folder` itself."""
        inner = subfolders(folder) if depth < _MOST_ENCLOSURES else []
        for named in filter(self._is_named, inner):
            yield from self._candidates(named, depth + 1)
        if len(inner) == 1 and not (self.title and self._is_any_sets(inner[0])):
            yield from (enclosed for enclosed in self._candidates(inner[0], depth + 1) if self._form(enclosed))
        yield folder

    def find(self, root: Path) -> Path | None:
        if self.needs_data_dir and root.is_file() and root.suffix.lower() in LIST_SUFFIXES:
            return root
        return next(filter(self.holds, self._candidates(root)), None) if root.is_dir() else None

    def by_hand(self, root: Path) -> str:
        folder = root / self.folder_names[0] if self.title else root
        downloaded = f"; or the files at {' '.join(self.urls)}" if self.urls else ""
        return f"To place the files by hand, put in {folder}: {self.layout}{downloaded}"

    def download(self, root: Path) -> None:
        assert self.title
        target = root / self.folder_names[0]
        with downloads(self.title, root, self.by_hand(root)) as fetch:
            if self.find(root):  # another process fetched it while this one waited
                return
            if target.exists() and (others := sorted(path.name for path in target.iterdir())):
                raise DataError(f"{target} already holds {some_of(others)}, in a form that metashot does not read")
            folder = fetch(self.urls)
            for path in list(folder.iterdir()) if self.must_be_unzipped else ():
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(folder)
                path.unlink()
            found = self.find(folder)
            form = found and (self._form(found) or own_folders(found))
            if not form or not sum(1 for _ in form.classes()):  # reads every archive through
                raise DataError("the files hold no images")
            folder.rename(target)

    def _form_and_lists(self, folder: Path, spec: DataSpec) -> _Found:
        """Finds the form in which the images lie."""
        columns = Columns(spec.path_column, spec.label_column)
        form = photos_of_list(folder, columns) if folder.is_file() else self._form(folder)
        is_standard = spec.class_split == "standard" and not spec.given_split and folder.is_dir()
        lists = None
        if spec.class_split not in ("standard", "random", ALL):
            lists = _chosen_lists(spec.class_split, columns)
        elif is_standard and (not form or form.file_per_picture):
            lists = find_split_lists(folder, columns, all_way=spec.all_way)
            if _agrees_with_folders(lists, folder):
                lists = None
        if lists and lists.name_files and self.takes_listed_files:
            return _Found(listed_files(lists.files, folder, columns), None)
        if not form and not spec.given_split and (labels := find_label_lists(folder, columns)):
            return _Found(listed_files(labels.files, folder, columns), lists)
        if form := form or own_folders(folder):
            return _Found(form, lists)
        raise DataError(f"{folder} holds images, but in no class folders. {self.by_hand(folder.parent)}")

    def _divided(self, classes: Sequence[CachedClass], lists: Lists | None, folder: Path, spec: DataSpec) -> Division:
        """Gives each class its split."""
        names, stated, seed = [one.name for one in classes], [one.split for one in classes], spec.split_seed
        if spec.given_split:
            recorded = {name: split for split, members in spec.given_split.items() for name in members}
            return Division([recorded.get(name) for name in names], "as the run recorded it", False)
        if spec.all_way:
            return Division(stated, "its parts have the same classes", False)
        if spec.class_split == ALL:
            return Division([ALL] * len(names), "not divided", False)
        if spec.class_split == "random":
            counts = self.random_split if sum(len(one.rows) for one in classes) == self.images else None
            return Division(
                drawn(names, [None] * len(names), SPLITS[1:], seed, counts),
                f"drawn at random, with split_seed={seed}",
                True,
            )
        how = self.split_name if self.title else "as its files state"
        if lists:
            stated, how = as_listed(names, lists.entries), f"as listed in {lists}"
        elif not any(stated) and self.title:
            standard = {folded(name): split for split in SPLITS for name in self.standard_classes(split) or ()}
            if not set(map(folded, names)) <= standard.keys():
                raise DataError(
                    f"Nothing in {folder} says how {self.title}'s classes are split. Put train.txt, val.txt and "
                    f"test.txt beside them, with one class on each line. {another_split()}"
                )
            stated = [standard[folded(name)] for name in names]
        splits, own = completed(names, stated, seed)
        if own:
            chosen = f"the {' and '.join(own)} classes were drawn by metashot, with split_seed={seed}"
            how = f"{how}, but {chosen}" if any(stated) else chosen
            note(
                f"{folder} does not state a whole split, so {chosen}. To use your own, add "
                f"{Change('class_split', 'DIR')}."
            )
        return Division(splits, how, bool(own))

    def is_whole(self, classes: Sequence[CachedClass]) -> bool:
        """Says whether these are all of this benchmark's images, also where they are read as a user's own."""
        if sum(len(one.rows) for one in classes) != self.images:
            return False
        standard = {name for split in SPLITS for name in self.standard_classes(split) or ()}
        return not standard or standard == {one.name for one in classes}

    def standard_classes(self, split: str) -> list[str] | None:
        return standard_classes(self.title, split) if self.title and self.has_standard_split else None

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        form, lists = self._form_and_lists(folder, spec)
        cache = cached_images(form, self.pixels(spec.image_size), self.by_content)
        is_divided_anew = lists or spec.given_split or spec.class_split in ("random", ALL)
        classes = cache.merged_classes() if is_divided_anew else cache.classes
        divided, how, uses_seed = self._divided(classes, lists, folder, spec)
        splits = {
            split: cache.labelled_set(members, f"the {split} split of {folder}", self.quarter_turns)
            for split in (*SPLITS, ALL)
            if (members := [one for one, its_split in zip(classes, divided, strict=True) if its_split == split])
        }
        is_standard = spec.class_split == "standard"
        caveats = []
        if self.title and self.has_standard_split and is_standard and len(splits) == len(SPLITS):
            caveats += check_test_classes(self.title, splits)
        elif self.title and not is_standard and not (self.random_split and spec.class_split == "random"):
            caveats.append(Caveat(Kind.NOT_STANDARD, f"{self.title}'s classes are {how}"))
        if self.title and len(cache.rows) != self.images:
            text = f"{len(cache.rows):,} images, where {self.title} has {self.images:,}"
            caveats.append(Caveat(Kind.NOT_STANDARD, text))
        return Dataset(
            spec.name,
            splits,
            f"{self.title or 'own images'}, from {form.description}",
            caveats,
            lists_classes=not (self.has_standard_split and is_standard and not lists),
            class_split=how,
            uses_split_seed=uses_seed,
            shares_classes=spec.all_way,
            uses_columns=form.is_from_lists or bool(lists) or spec.label_column == FOLDER,
            is_whole_benchmark=any(source.is_whole(classes) for source in (self, *self.known)),
        )


def _agrees_with_folders(lists: Lists | None, folder: Path) -> bool:
    """Says whether there are split folders of class folders, and lists that name just those classes."""
    found = find_split_folders(folder)
    in_folders = {(split, folded(inner.name)) for split, path in found.items() for inner in subfolders(path)}
    return bool(lists and in_folders == lists.division)
