"""Reads one list of classes or of image files: plain text, CSV or JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metashot.data.folders.class_folders import split_named
from metashot.data.lists.list_tables import (
    NO_COLUMNS,
    SEPARATORS,
    AmbiguousList,
    Columns,
    NoList,
    Row,
    Table,
    is_header_word,
    parts_of,
    table_in,
)
from metashot.data.locations import descend
from metashot.data.names import is_class, say_unlabelled
from metashot.utils.errors import DataError
from metashot.utils.files import is_named_as_image

SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".lst")
RULED, DIGEST = "ruled_in_report", "sha256"  # the last two columns of a report's corrections
_MOST_BYTES = 2**30
_MOST_TITLE_LINES = 3


class Entry(NamedTuple):
    """A class, if it has no file."""

    place: str  # for messages
    split: str | None
    file: str
    label: str
    may_be_header: bool = False  # such as `target` atop a list of classes: it counts only if there is such a class
    digest: str = ""  # of the file's bytes, in a report's list


class ListFile(NamedTuple):
    path: Path
    entries: list[Entry]
    names_its_labels: bool = True  # otherwise they were taken from the only column that could have them
    holds_predictions: bool = False
    holds_rulings: bool = False  # whether a report wrote it, so that a person has looked at each photo
    lost: Sequence[Entry] = ()  # of such a list: the entries whose photos are not to be found

    @property
    def names_files(self) -> bool:
        return any(entry.file for entry in self.entries)


def _entry(place: str, split: str | None, file: str = "", label: str = "") -> Entry:
    if not file and is_named_as_image(label):  # a bare list of files: the folder is the class
        file, label = label, _folder_of(label)
    if not label:
        raise DataError(f"{place}: {file!r} needs both a file name and a label. Mend or remove it.")
    return Entry(place, split, file, label)


def _folder_of(file: str) -> str:
    return "".join(parts_of(file)[-2:-1])


def _from_table(table: Table, split: str | None, columns: Columns) -> ListFile:
    if not table.rows:
        return ListFile(table.path, [])
    file_column, split_column = table.file_column(columns.path), table.split_column()
    files = [""] * len(table.rows) if file_column is None else table.column(file_column)
    labels, is_named = table.labels(columns.label, file_column)
    splits = [""] * len(table.rows) if split_column is None else table.column(split_column)
    has_digests = {RULED, DIGEST} <= set(table.header)
    digests = table.column(table.header.index(DIGEST)) if has_digests else [""] * len(table.rows)
    entries = []
    rows = zip(table.rows, files, labels or map(_folder_of, files), splits, digests, strict=True)
    for row, file, label, stated, digest in rows:
        if stated and not split_named(stated):
            raise AmbiguousList(f"{row.place}: the split is {stated!r}. Write train, val or test.")
        if labels and file and len(row.cells) > 1 and not label:
            entries.append(Entry(row.place, None, file, label))  # `read_list` leaves it out
            continue
        if (file_column is not None and not file) or (labels and not label):
            raise AmbiguousList(
                f"{row.place}: {file or label!r} needs both a file name and a label. Mend or remove it."
            )
        entries.append(_entry(row.place, split_named(stated) or split, file, label)._replace(digest=digest))
    is_guessed = labels is not None and table.has_header and not is_named
    holds_predictions = table.holds_predictions and not columns.label
    return ListFile(table.path, entries, not is_guessed, holds_predictions, RULED in table.header)


def _from_line(place: str, split: str | None, line: str) -> Entry:
    """Reads a line that has a class's name, a file's, or a file's and then its label."""
    for gap in re.finditer(f"[{SEPARATORS} ]+", line):
        file, label = line[: gap.start()].strip('"'), line[gap.end() :].strip('" ')
        if is_named_as_image(file):
            return _entry(place, split, file, label)
    return _entry(place, split, label=line.strip('"'))


def _from_lines(path: Path, lines: Sequence[str], split: str | None) -> list[Entry]:
    stripped = ((number, line.strip(f" {SEPARATORS}")) for number, line in enumerate(lines, 1))
    entries = [_from_line(f"{path}, line {n}", split, line) for n, line in stripped if line and line[0] != "#"]
    top = entries[: _MOST_TITLE_LINES + 1]
    if any(entry.file for entry in top):  # what stands above the first photo is a title or a header
        return entries[[bool(entry.file) for entry in top].index(True) :]
    above = max((place + 1 for place, entry in enumerate(top) if is_header_word(entry.label)), default=0)
    return [entry._replace(may_be_header=place < above) for place, entry in enumerate(entries)]


def _records_as_table(path: Path, records: list[dict[str, Any]]) -> Table:
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [
        Row(f"{path}, record {number}", ["" if record.get(name) is None else str(record[name]) for name in header])
        for number, record in enumerate(records, 1)
    ]
    return Table(path, header, rows)


def _holds_records(part: Any) -> bool:
    return isinstance(part, dict) or (isinstance(part, list) and dict in map(type, part))


def _from_json(path: Path, content: Any, split: str | None, columns: Columns) -> Iterator[Entry]:
    place = str(path)
    if isinstance(content, list) and content and isinstance(content[0], dict):
        if all(isinstance(value, list | dict) for value in content[0].values()):
            raise NoList(f"{path} is no list of classes or of images: each of its records holds lists.")
        yield from _from_table(_records_as_table(path, content), split, columns).entries
    elif isinstance(content, list):
        for item in content:
            if not isinstance(item, list):
                yield _entry(place, split, label=str(item))
            elif is_named_as_image(str(item[0])):  # a file and its label, or its label's number and then its name
                yield _entry(place, split, item[0], str(item[-1]))
            else:  # Torchmeta's: a superclass, and then the class
                yield _entry(place, split, label="/".join(map(str, item)))
    elif "image_names" in content:  # CloserLookFewShot's
        names = content.get("label_names")
        for file, label in zip(content["image_names"], content["image_labels"], strict=True):
            yield _entry(place, split, file, str(names[label] if names else label))
    elif key := next((key for key in ("class_roots", "class_names", "classes") if key in content), None):
        yield from (_entry(place, split, label=str(name)) for name in content[key])  # EasyFSL's
    elif split is None and any(map(split_named, content)):
        for name, part in content.items():
            yield from _from_json(path, part, split_named(name), columns) if split_named(name) else ()
    elif all(map(is_named_as_image, content)):  # each file's label
        yield from (_entry(place, split, file, str(label)) for file, label in content.items())
    elif any(map(_holds_records, content.values())):
        raise NoList(f"{path} is no list of classes or of images: it holds records of other things.")
    elif split or all(is_named_as_image(files[0]) for files in content.values()):  # each class's files
        yield from (_entry(place, split, file, label) for label, files in content.items() for file in files)


def _check_one_label_each(entries: Sequence[Entry]) -> None:
    labels = {entry.label for entry in entries}
    several = set()
    for label in labels:
        tags = re.split(r"\s*[|;,]\s*| +", label.strip("[]"))
        if len(tags) > 1 and (labels.issuperset(tag.strip("'") for tag in tags) or all(map(str.isdigit, tags))):
            several.add(label)
    for entry in entries:
        if entry.file and entry.label in several and entry.label not in parts_of(entry.file):
            raise AmbiguousList(
                f"{entry.place}: {entry.label!r} looks like several labels. Give each photo one; or, if that is one "
                "class, join its words with an underscore."
            )


def _with_class_names(path: Path, entries: list[Entry]) -> list[Entry]:
    """Gives CVAT's numbered classes the names that a file beside the list has."""
    beside = descend(path.parent, "synsets.txt")
    if not beside or not all(entry.file and entry.label.isdigit() for entry in entries):
        return entries
    names = dict(enumerate(beside.read_text("utf-8-sig", errors="surrogateescape").splitlines()))
    return [entry._replace(label=names.get(int(entry.label), entry.label).strip()) for entry in entries]


def _parsed(path: Path, text: str, split: str | None, columns: Columns) -> ListFile:
    if path.suffix.lower() not in (".json", ".jsonl"):
        lines = text.split("\n")
        table = table_in(path, lines, columns)
        return _from_table(table, split, columns) if table else ListFile(path, _from_lines(path, lines, split))
    try:
        is_by_line = path.suffix.lower() == ".jsonl"
        content = [json.loads(line) for line in text.split("\n") if line.strip()] if is_by_line else json.loads(text)
        return ListFile(path, list(_from_json(path, content, split, columns)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is not a JSON list of classes or of images ({error!r}). Mend it.") from None


def read_list(path: Path, split: str | None = None, columns: Columns = NO_COLUMNS) -> ListFile:
    """Reads a list. `split` is the one that the file's name states."""
    if path.suffix.lower() not in SUFFIXES or path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{path} is not a list that metashot reads. Save it as text, CSV or JSON, of at most 1 GiB.")
    text = path.read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise AmbiguousList(f"{path} is not UTF-8 text. Save it as UTF-8.")
    listed = _parsed(path, text, split, columns)
    entries = [entry for entry in listed.entries if is_class(entry.label)]
    if listed.entries and not entries:
        raise AmbiguousList(f"{path} has no labels: each is blank, -1 or nan. Fill them in.")
    say_unlabelled(len(listed.entries) - len(entries), path)
    _check_one_label_each(entries)
    return listed._replace(entries=_with_class_names(path, entries))
