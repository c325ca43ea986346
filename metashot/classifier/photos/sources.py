"""Labelled photos from folders and lists, with one spelling for each class. It needs no TensorFlow."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from metashot.classifier.photos.folders import Listing, labelled_photos
from metashot.data.images.decoding import Picture
from metashot.data.images.list_files import SUFFIXES, Entry, parts_of, read_list
from metashot.data.names import composed, folded
from metashot.presets.limits import check_choice, check_range
from metashot.utils.errors import DataError, some_of
from metashot.utils.text import from_cell, plain

UNKNOWN, UNSURE = "unknown", "unsure"


def check_choices(reject: float, level: str) -> None:
    check_range("--reject", reject, 0, 0.5)
    check_choice("--classes", level, ("top", "leaves"))


def check_two_classes(classes: Sequence[object]) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes[0]}" if classes else "no images"
        raise DataError(f"The support has {found}. Telling classes apart takes two: add photos of another.")


def _loosely(name: str) -> str:
    return " ".join(folded(name).split())


def _speller(classes: Iterable[str]) -> Callable[[str], str | None]:
    """Finds the class that a label means. Letter case and spaces count only where two classes differ in them."""
    exact = {composed(name): name for name in classes}
    loose: dict[str, str | None] = {}
    for name in exact.values():
        loose[_loosely(name)] = None if _loosely(name) in loose else name
    return cache(lambda label: exact.get(composed(label)) or loose.get(_loosely(label)))


def _file(listed: str, base: Path) -> Path | None:
    forms = (listed, from_cell(listed), Path(*parts_of(listed)))
    return next((path for form in forms if os.path.isfile(path := base / os.path.expanduser(form))), None)


def _files(path: Path, entries: Sequence[Entry]) -> list[Path]:
    """A list's paths start from its own folder, or from the current one, as those that `predict` writes do."""
    here, beside = ([_file(entry.file, base) for entry in entries] for base in (Path(), path.parent))
    for entry, one, other in zip(entries, here, beside, strict=True):
        if not (one or other):
            raise DataError(
                f"{entry.place}: there is no photo {entry.file}, in the current folder or in that of the list. "
                "Run the command from the folder in which the list's paths start."
            )
        if one and other and not one.samefile(other):
            raise DataError(f"{entry.place} may mean {one} or {other}. Write the whole path, or move the list.")
    return [file for one, other in zip(here, beside, strict=True) if (file := one or other)]


def _listed_photos(path: Path, known: Sequence[str]) -> Listing:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"{path} is neither a folder of class folders nor a list of photos. Save a list as CSV.")
    entries, spell = read_list(path), _speller(known)
    if not entries or not all(entry.file for entry in entries):
        place = next((entry.place for entry in entries if not entry.file), path)
        raise DataError(f"{place} names no photo. A list has the columns path and label.")
    if len({entry.split for entry in entries}) > 1:
        raise DataError(f"{path} lists several splits. Save the rows of one as a list of their own.")
    new: dict[str, str] = {}
    rows: dict[str, tuple[Picture, str | None]] = {}
    for entry, file in zip(entries, _files(path, entries), strict=True):
        label = spell(entry.label) or spell(from_cell(entry.label))
        if not label and plain(entry.label) != entry.label:
            raise DataError(f"{entry.place}: the label is not UTF-8 text. Save the list as UTF-8.")
        if not label and _loosely(entry.label) not in (UNKNOWN, UNSURE):
            label = new.setdefault(_loosely(entry.label), composed(from_cell(entry.label)))
        if label or _loosely(entry.label) == UNKNOWN:
            rows[os.path.realpath(file)] = Picture(str(file), file), label
    labels = [label for _, label in rows.values()]
    notes = [f"{path} brings new classes: {some_of(new.values())}"] * bool(new and known)
    if classless := sum(_loosely(entry.label) in (UNKNOWN, UNSURE) and not spell(entry.label) for entry in entries):
        notes.append(f"{UNKNOWN} and {UNSURE} are no classes, so {classless:,} of the photos in {path} join none")
    return Listing([picture for picture, _ in rows.values()], labels, notes)


def read_source(path: Path, known: Sequence[str], level: str, may_be_empty: bool = False) -> Listing:
    """A folder or a list. `known` are the classes so far."""
    if path.is_file():
        return _listed_photos(path, known)
    listing, spell = labelled_photos(path, may_be_empty, level == "leaves", known), _speller(known)
    return listing._replace(labels=[spell(label) or label for label in listing.labels])


def classes_of(listings: Iterable[Listing], known: Iterable[str] = ()) -> list[str]:
    return sorted({*known, *(label for listing in listings for label in listing.labels if label is not None)})


def read_sources(paths: Iterable[Path], known: Sequence[str], level: str) -> list[Listing]:
    listings: list[Listing] = []
    for path in paths:
        listings.append(read_source(path, classes_of(listings, known), level))
    return listings


def read_test(path: Path, classes: Sequence[str], level: str, rejects: bool) -> Listing:
    listing = read_source(path, classes, level, may_be_empty=True)
    others = sorted({label or UNKNOWN for label in listing.labels if label not in classes})
    if others and not rejects:
        raise DataError(
            f"The classifier has no class {some_of(others)}; it knows {some_of(classes, 20)}. "
            "Rename or remove those test photos, or add --reject to see how many of them it rejects."
        )
    if not listing.pictures:
        raise DataError(f"{path} has no labelled photo to test on. Give each photo its class.")
    note = f"the classifier has no class {some_of(others)}, so those test photos should be rejected"
    return listing._replace(notes=listing.notes + [note] * bool(others))
