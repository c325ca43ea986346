"""The columns of a list: which has the files, which the labels, and which the split. It does not guess."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from metashot.utils.errors import DataError, some_of
from metashot.utils.files import is_named_as_image
from metashot.utils.flags import Change, Flag

SEPARATORS = ",;\t|"
FOLDER = "folder"  # as a label column: the folder that each photo lies in
_LINES_TO_LOOK_AT = 50
# Headers go by their letters alone. Of several columns that say the same, the first here is read.
_FILE = ("filename", "path", "filepath", "imagepath", "imagename", "imagefile", "file", "image", "img", "imgpath")
_FILE_ID = ("imageid", "id", "name")  # a file only if the labels repeat: a list of classes may number them
_TRUTH = ("truelabel", "groundtruth", "true", "truth", "actual", "correctlabel", "correctedlabel")
_LABEL = (
    "classname",
    "labelname",
    "wnid",
    "label",
    "class",
    "category",
    "species",
    "labels",
    "classes",
    "classid",
    "target",
)
SPLIT_HEADERS = ("split", "splits", "set", "subset", "partition")
_OF_A_MODEL = ("probability", "runnerup", "runnerupprobability", "predicted", "prediction", "confidence")
_LABEL_WORDS = {"label", "labels", "class", "category"}


class Columns(NamedTuple):
    """The headers that a user has named, or their numbers from 1."""

    path: str = ""
    label: str = ""


NO_COLUMNS = Columns()


class Row(NamedTuple):
    place: str  # for messages
    cells: list[str]


class AmbiguousList(DataError):
    """It labels photos, and cannot be read for sure. Unlike a stray file, it is never passed over."""


class NoList(DataError):
    """It holds something else than classes or labelled photos, such as tasks or boxes."""


def letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def is_header_word(text: str) -> bool:
    return letters(text) in (*_FILE, "imageid", *_LABEL)


def parts_of(listed: str) -> tuple[str, ...]:
    return PurePosixPath(listed.replace("\\", "/")).parts


def same_groups(first: Sequence[str], second: Sequence[str]) -> bool:
    """Says whether two labellings differ only in their names."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", text))


def how_to_name(role: str) -> str:
    return (
        f"{Flag(role + '_column', 'NAME')} to label photos, or {Change(role + '_column', 'NAME')} to train and evaluate"
    )


class Labels(NamedTuple):
    names: list[str] | None  # None where only the photos' folders are stated
    is_named: bool  # whether a header or the user named the column


class Table:
    """Without a header, the columns are numbered."""

    def __init__(self, path: Path, header: Sequence[str] | None, rows: list[Row]) -> None:
        self.path, self.rows, self.has_header = path, rows, header is not None
        self.header = list(header or map(str, range(1, 1 + max(len(row.cells) for row in rows))))
        self._names = [letters(name) for name in self.header]

    def column(self, number: int) -> list[str]:
        return [row.cells[number] if number < len(row.cells) else "" for row in self.rows]

    def _named(self, known: Sequence[str]) -> list[int]:
        return [self._names.index(name) for name in known if name in self._names]

    @property
    def holds_predictions(self) -> bool:
        """Whether a model wrote its labels, as `predict --csv` does, and no column has the true ones."""
        return bool(self._named(_OF_A_MODEL)) and not any(all(self.column(n)) for n in self._named(_TRUTH))

    def _refusal(self, role: str, candidates: Sequence[int]) -> AmbiguousList:
        shown = [f"{self.header[number]} (such as {self.column(number)[0]!r})" for number in candidates]
        what = "photos" if role == "path" else "labels"
        return AmbiguousList(
            f"{self.path} does not say which column has the {what}: it has {some_of(shown, 8)}. "
            f"Name that column, with {how_to_name(role)}."
        )

    def _chosen(self, role: str, name: str) -> int:
        if name in self.header:
            return self.header.index(name)
        if letters(name) in self._names:
            return self._names.index(letters(name))
        if name.isdigit() and 1 <= int(name) <= len(self.header):
            return int(name) - 1
        raise AmbiguousList(f"{role}_column: {self.path} has no column {name!r}, only {some_of(self.header, 20)}.")

    def split_column(self) -> int | None:
        return next(iter(self._named(SPLIT_HEADERS)), None)

    def file_column(self, chosen: str) -> int | None:
        """Finds the column of the files, or None in a list of classes."""
        if chosen:
            return self._chosen("path", chosen)
        first_rows = Table(self.path, self.header, self.rows[:_LINES_TO_LOOK_AT])
        with_images = [n for n in range(len(self.header)) if any(map(is_named_as_image, first_rows.column(n)))]
        if with_images:
            known = [number for number in self._named(_FILE) if number in with_images]
            fullest = max(with_images, key=lambda number: len(self.column(number)[0]))
            if len({parts_of(self.column(number)[0])[-1:] for number in with_images}) == 1:
                return fullest  # a file's name, and its path
            if not known:
                raise self._refusal("path", with_images)
            return known[0]
        if known := self._named((*_FILE, "imageid")):
            return known[0]
        labels = self._named(_LABEL)
        if not labels or len(set(self.column(labels[0]))) < len(self.rows):
            return next(iter(self._named(_FILE_ID)), None)
        return None

    def _one_hot(self, numbers: Sequence[int]) -> list[str]:
        labels = []
        for row in self.rows:
            marked = [self.header[n] for n in numbers if n < len(row.cells) and row.cells[n].startswith("1")]
            if len(marked) != 1:
                raise AmbiguousList(f"{row.place} marks {len(marked)} of the class columns. Give each photo one class.")
            labels += marked
        return labels

    def _of_known_name(self, numbers: Sequence[int]) -> int | None:
        if truth := [number for number in self._named(_TRUTH) if all(self.column(number))]:
            return truth[0]
        known = [number for number in self._named(_LABEL) if number in numbers]
        known = known or [n for n in numbers if _LABEL_WORDS & set(re.findall("[a-z]+", self.header[n].lower()))]
        if any(not same_groups(self.column(known[0]), self.column(number)) for number in known[1:]):
            raise self._refusal("label", known)
        return next(iter(known), None)

    def labels(self, chosen: str, files: int | None) -> Labels:
        """Finds each row's label."""
        if chosen == FOLDER and FOLDER not in self._names:
            return Labels(None, True)
        if chosen:
            return Labels(self.column(self._chosen("label", chosen)), True)
        taken = (files, self.split_column(), *self._named(_OF_A_MODEL))
        others = [n for n in range(len(self.header)) if n not in taken and any(self.column(n))]
        others = [number for number in others if not is_named_as_image(self.column(number)[0])]
        is_binary = all(re.fullmatch(r"([01]([.,]0*)?)?", cell) for n in others for cell in set(self.column(n)))
        if self.has_header and len(others) > 1 and is_binary and not self._named(("label", "class")):
            return Labels(self._one_hot(others), True)
        if (known := self._of_known_name(others)) is not None:
            return Labels(self.column(known), True)
        if not others and (empty := [n for n in self._named(_LABEL) if n not in taken and not any(self.column(n))]):
            raise AmbiguousList(f"{self.path} has no labels in its column {self.header[empty[0]]}. Fill it in.")
        if not others:
            return Labels(None, False)
        readings = [number for number in others if self._could_be_labels(number)]
        if not readings and len(others) == 1 and not (self.has_header and self._numbers_the_rows(others[0])):
            readings = others
        if not readings or any(not same_groups(self.column(readings[0]), self.column(n)) for n in readings[1:]):
            raise self._refusal("label", readings or others)
        return Labels(self.column(min(readings, key=lambda number: _is_number(self.column(number)[0]))), False)

    def _numbers_the_rows(self, number: int) -> bool:
        cells = self.column(number)
        return len(set(cells)) == len(cells) and all(map(_is_number, cells))

    def _could_be_labels(self, number: int) -> bool:
        return len(set(self.column(number))) > 1 and not self._numbers_the_rows(number)


def _rows(path: Path, lines: Sequence[str], separator: str, first: int = 0) -> Iterator[Row]:
    reader = csv.reader((f"{line}\n" for line in lines[first:]), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(f"{path}, line {first + reader.line_num}", [cell.strip() for cell in cells])
    except csv.Error as error:
        raise DataError(f"{path}, line {first + reader.line_num}: {error}. Mend or remove that line.") from None


class _Layout(NamedTuple):
    evidence: int
    separator: str
    header: list[str] | None
    first_row: int


def _layout(lines: Sequence[str], separator: str, columns: Columns) -> _Layout:
    """Finds the header. The header is the line that names the most columns; or else the one above the first photo."""
    top = [[cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator), [])] for line in lines]
    wide = [number for number, cells in enumerate(top) if sum(map(bool, cells)) > 1]
    with_photo = [number for number in wide if any(map(is_named_as_image, top[number]))]
    known = {*_FILE, *_FILE_ID, *_LABEL, *_TRUTH, *SPLIT_HEADERS, *map(letters, filter(None, columns))}
    above = [number for number in wide if not with_photo or number < with_photo[0]]
    named = Counter({number: len(known & set(map(letters, top[number]))) for number in above})
    if named and (best := named.most_common(1)[0])[1]:
        return _Layout(len(with_photo) + len(wide) + best[1], separator, top[best[0]], best[0] + 1)
    if not with_photo:
        return _Layout(0, separator, None, 0)
    has_header = bool(above) and len(top[above[-1]]) >= len(top[with_photo[0]])
    first_row = above[-1] + 1 if has_header else with_photo[0]
    return _Layout(len(with_photo) + len(wide), separator, top[above[-1]] if has_header else None, first_row)


def table_in(path: Path, lines: Sequence[str], columns: Columns) -> Table | None:
    """Reads a table; or gives None if the text has one column, or only spaces between its columns."""
    first_lines = [line if not line.startswith("#") else "" for line in lines[:_LINES_TO_LOOK_AT]]
    layout = max((_layout(first_lines, separator, columns) for separator in SEPARATORS), key=lambda one: one.evidence)
    if not layout.evidence:
        return None
    rows = _rows(path, lines, layout.separator, layout.first_row)
    kept = [row for row in rows if row.cells != layout.header and (len(row.cells) > 1 or row.cells[0][0] != "#")]
    return Table(path, layout.header, kept) if kept or layout.header else None
