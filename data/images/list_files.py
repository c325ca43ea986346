"""Reads one list of classes or of image files: plain text, CSV or JSON."""

import csv
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from metashot.data.images.folders import split_named
from metashot.utils.errors import DataError
from metashot.utils.files import is_named_as_image

SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".lst")
_MOST_BYTES = 2**30
_SEPARATORS = ",;\t|"
# By their letters alone. Of several columns, the one that comes first here is read.
_HEADERS = {
    "file": [
        "filename",
        "path",
        "filepath",
        "imagepath",
        "imagename",
        "imagefile",
        "file",
        "image",
        "img",
        "imgpath",
        "imageid",
    ],
    "label": [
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
    ],
    "split": ["split", "set", "subset", "partition"],
}


class Entry(NamedTuple):
    """A class, if it has no file."""

    place: str  # for messages
    split: str | None
    file: str
    label: str


def parts_of(listed: str) -> tuple[str, ...]:
    return PurePosixPath(listed.replace("\\", "/")).parts


def _entry(place: str, split: str | None, file: str = "", label: str = "") -> Entry:
    if not file and is_named_as_image(label):  # a bare list of files: the folder is the class
        file, label = label, "".join(parts_of(label)[-2:-1])
    if not label:
        raise DataError(f"{place}: {file!r} needs both a file name and a label. Mend or remove it.")
    return Entry(place, split, file, label)


def _columns(cells: Collection[str]) -> dict[str, int]:
    """Empty unless the cells read as a header."""
    names = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in cells]
    found = {role: [names.index(name) for name in known if name in names] for role, known in _HEADERS.items()}
    columns = {role: numbers[0] for role, numbers in found.items() if numbers}
    if any(is_named_as_image(cell.strip(' "')) for cell in cells):
        return {}
    return columns if columns.keys() & {"file", "label"} else {}


def _from_cells(place: str, split: str | None, columns: dict[str, int], cells: list[str]) -> Entry:
    stated = {role: cells[column].strip() if column < len(cells) else "" for role, column in columns.items()}
    if "split" in stated and not (split := split_named(stated["split"]) or (None if stated["split"] else split)):
        raise DataError(f"{place}: the split is {stated['split']!r}. Write train, val or test.")
    if "label" not in stated:
        return _entry(place, split, stated["file"], "".join(parts_of(stated["file"])[-2:-1]))
    if stated.get("file") == "":
        raise DataError(f"{place}: {stated['label']!r} needs both a file name and a label. Mend or remove it.")
    return _entry(place, split, stated.get("file", ""), stated["label"])


def _without_header(place: str, split: str | None, line: str) -> Entry:
    """A class's name, a file's, or a file's and then its label."""
    for separator in re.finditer(f"[{_SEPARATORS} ]+", line):
        file, label = line[: separator.start()].strip('"'), line[separator.end() :].strip('" ')
        if is_named_as_image(file):
            return _entry(place, split, file, label)
    return _entry(place, split, label=line.strip('"'))


def _from_text(path: Path, text: str, split: str | None) -> Iterator[Entry]:
    """The header is the line that names the most columns, and it sets the separator."""
    lines = text.split("\n")
    tried = [(n, mark, _columns(line.split(mark))) for n, line in enumerate(lines[:50], 1) for mark in _SEPARATORS]
    start, separator, columns = max(tried, key=lambda header: len(header[2]))
    # A lone word such as "file" far down a list of classes is a class.
    if not columns or (len(columns) == 1 and sum(bool(line.strip(f" {_SEPARATORS}")) for line in lines[:start]) > 3):
        for number, line in enumerate(lines, 1):
            if (line := line.strip(f" {_SEPARATORS}")) and not line.startswith("#"):
                yield _without_header(f"{path}, line {number}", split, line)
        return
    reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and _columns(cells) != columns:
                yield _from_cells(f"{path}, line {start + reader.line_num}", split, columns, cells)
    except csv.Error as error:
        raise DataError(f"{path}, line {start + reader.line_num}: {error}. Mend or remove that line.") from None


def _from_json(place: str, content: Any, split: str | None) -> Iterator[Entry]:
    if isinstance(content, list):
        for item in content:
            if isinstance(item, dict):
                yield _from_cells(place, split, _columns(item), list(map(str, item.values())))
            elif isinstance(item, list):  # a file and its label, or its label's number and then its name
                yield _entry(place, split, str(item[0]), str(item[-1]))
            else:
                yield _entry(place, split, label=str(item))
    elif "image_names" in content:  # CloserLookFewShot's
        names = content.get("label_names")
        for file, label in zip(content["image_names"], content["image_labels"], strict=True):
            yield _entry(place, split, file, str(names[label] if names else label))
    elif key := next((key for key in ("class_roots", "class_names", "classes") if key in content), None):
        yield from (_entry(place, split, label=str(name)) for name in content[key])  # EasyFSL's
    elif split is None:
        for name, part in content.items():
            yield from _from_json(place, part, split_named(name)) if split_named(name) else ()
    else:
        yield from (_entry(place, split, file, label) for label, files in content.items() for file in files)


def read_list(path: Path, split: str | None = None) -> list[Entry]:
    """`split` is the one that the file's name states."""
    if path.suffix.lower() not in SUFFIXES or path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{path} is not a list that metashot reads. Save it as text, CSV or JSON, of at most 1 GiB.")
    text = path.read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if path.suffix.lower() != ".json":
        return list(_from_text(path, text, split))
    try:
        return list(_from_json(str(path), json.loads(text), split))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is not a JSON list of classes or of images ({error!r}). Mend it.") from None
