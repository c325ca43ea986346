"""Labelled photos from folders and lists, with one spelling for each class. It needs no TensorFlow."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from metashot.data.lists.list_files import ListFile
from metashot.data.lists.list_tables import FOLDER, Columns
from metashot.data.lists.photo_folders import Listing, labelled_photos
from metashot.data.names import composed, folded, tidied
from metashot.data.pixels.decoding import Picture
from metashot.presets.limits import check_choice, check_range
from metashot.utils.errors import DataError, UserError, some_of
from metashot.utils.flags import Flag
from metashot.utils.text import from_cell, plain

UNKNOWN, UNSURE = "unknown", "unsure"
CSV_COLUMNS = ["path", "label", "probability"]  # of the labels that `predict` writes
CSV_DETAILS = ["runner_up", "runner_up_probability", "true_label"]


class ListingOptions(NamedTuple):
    """What a user has said of how the photos are labelled."""

    level: str = "top"  # or "leaves": which folders are the classes
    columns: Columns = Columns()
    elsewhere: Sequence[Path] = ()  # where a corrected photo may have moved


def check_choices(reject: float, level: str, min_probability: float) -> None:
    check_range(Flag("min_probability"), min_probability, 0, 1)
    check_range(Flag("reject"), reject, 0, 0.5)
    check_choice(Flag("classes"), level, ("top", "leaves"))


def check_two_classes(classes: Sequence[object]) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes[0]}" if classes else "no images"
        raise DataError(f"The support has {found}. Telling classes apart takes two: add photos of another.")


def _loosely(name: str) -> str:
    return folded(tidied(name))


def _as_words(name: str) -> str:
    return re.sub(r"(?<=[^\W_])[-_]+(?=[^\W_])", " ", _loosely(name))


def _as_number(name: str) -> str:
    """Writes a name as a spreadsheet saves it: 007 as 7, and 1.10 as 1.1."""
    return str(Decimal(name).normalize()) if re.fullmatch(r"\s*[0-9]+(\.[0-9]*)?\s*", name) else _as_words(name)


def _speller(classes: Iterable[str], from_a_list: bool = False) -> Callable[[str], str | None]:
    """Finds the class that a label means. Case, and what joins its words, count only where two classes differ so."""
    exact, simplified = {composed(name): name for name in classes}, _as_number if from_a_list else _as_words
    loose: dict[str, str | None] = {}
    for name in exact.values():
        loose[simplified(name)] = None if simplified(name) in loose else name
    return cache(lambda label: exact.get(composed(label)) or loose.get(simplified(label)))


def _with_listed_labels(listing: Listing, listed: ListFile, known: Sequence[str]) -> Listing:
    """Applies a list's labels.

    Of a photo's rows, the last counts. `unknown` is no class, and a row labelled `unsure` says nothing.
    """
    spell, new = _speller(known, from_a_list=True), dict[str, str]()
    rows: dict[str, tuple[Picture, str | None]] = {}
    classless = 0
    for entry, picture in zip(listed.entries, listing.pictures, strict=True):
        label = spell(entry.label) or spell(from_cell(entry.label))
        if not label and plain(entry.label) != entry.label:
            raise DataError(f"{entry.place}: the label is not UTF-8 text. Save the list as UTF-8.")
        if not label and _loosely(entry.label) not in (UNKNOWN, UNSURE):
            label = new.setdefault(_loosely(entry.label), composed(from_cell(entry.label)))
        if label or _loosely(entry.label) == UNKNOWN:
            rows[os.path.realpath(picture.name)] = picture, label
        classless += label is None
    notes = list(listing.notes)
    if new and known:
        notes.append(f"{listed.path} brings new classes: {some_of(new.values())}")
    if classless:
        notes.append(
            f"{UNKNOWN} and {UNSURE} are no classes, so {classless:,} of the photos in {listed.path} join none"
        )
    return Listing([picture for picture, _ in rows.values()], [label for _, label in rows.values()], notes, listed)


def read_source(path: Path, known: Sequence[str], reading: ListingOptions, may_be_empty: bool = False) -> Listing:
    """Reads a folder or a list. `known` are the classes so far."""
    listing = labelled_photos(path, reading.columns, may_be_empty, reading.level == "leaves", known, reading.elsewhere)
    if listing.listed:
        return _with_listed_labels(listing, listing.listed, known)
    spell = _speller(known)
    return listing._replace(labels=[spell(label) or label for label in listing.labels])


def is_from_a_report(listing: Listing) -> bool:
    return bool(listing.listed and listing.listed.holds_rulings)


def _on_newer_lists(path: Path, given: Sequence[Path]) -> list[str]:
    """Notes any newer list. A command from the shell's history names the list of an earlier round."""
    used = {other.read_bytes() for other in given if other.is_file()}
    newest = max(path.parent.glob("corrections*.csv"), key=os.path.getmtime, default=path)
    if os.path.getmtime(newest) > os.path.getmtime(path) and newest.read_bytes() not in used:
        return [f"{path} may be stale: {newest} is newer, and is not among the support"]
    return []


def classes_of(listings: Iterable[Listing], known: Iterable[str] = ()) -> list[str]:
    return sorted({*known, *(label for listing in listings for label in listing.labels if label is not None)})


def read_sources(paths: Sequence[Path], known: Sequence[str], reading: ListingOptions) -> list[Listing]:
    listings: list[Listing] = []
    for path in paths:
        listings.append(read_source(path, classes_of(listings, known), reading))
        if is_from_a_report(listings[-1]) and path.is_file():
            listings[-1].notes.extend(_on_newer_lists(path, paths))
    return listings


def check_columns_were_used(listings: Iterable[Listing | None], reading: ListingOptions) -> None:
    named = [role for role, name in reading.columns._asdict().items() if name and (role, name) != ("label", FOLDER)]
    if named and not any(listing and listing.listed for listing in listings):
        raise UserError(
            f"{Flag(named[0] + '_column')} would have no effect: no photos are read from a list. Leave it out."
        )


def _check_it_has_the_truth(listed: ListFile, classes: Sequence[str]) -> None:
    if listed.holds_predictions:
        raise DataError(
            f"{Flag('test')}: the labels in {listed.path} are a model's own, so they would score it against itself. "
            f"Give a list of the true classes; or, if you have checked every row, add {Flag('label_column', 'label')}."
        )
    spell = _speller(classes)
    if unsure := [entry for entry in listed.entries if _loosely(entry.label) == UNSURE and not spell(entry.label)]:
        raise DataError(
            f"{Flag('test')}: {len(unsure):,} photos are labelled {UNSURE}, first in {unsure[0].place}. Leaving the "
            "hard ones out would flatter the score, so give each its true class."
        )


def read_test(path: Path, classes: Sequence[str], reading: ListingOptions, rejects: bool) -> Listing:
    listing = read_source(path, classes, reading, may_be_empty=True)
    if listing.listed:
        _check_it_has_the_truth(listing.listed, classes)
    others = sorted({label or UNKNOWN for label in listing.labels if label not in classes})
    if others and not rejects:
        raise DataError(
            f"The classifier has no class {some_of(others)}; it knows {some_of(classes, 20)}. "
            f"Rename or remove those test photos, or add {Flag('reject')} to see how many of them it rejects."
        )
    if not listing.pictures:
        raise DataError(f"{path} has no labelled photo to test on. Give each photo its class.")
    if others:
        listing.notes.append(f"the classifier has no class {some_of(others)}, so those test photos should be rejected")
    return listing
