"""Ravi and Larochelle's form: `train.csv`, `val.csv` and `test.csv` beside a flat `images/`."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import DataError, some_of
from ..locations import descend
from .folders import find_split_paths, require_all_splits
from .form import ClassPictures, Form, files_under, pictures_of


def _columns(cells: list[str]) -> tuple[int, int] | None:
    names = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    label = next((name for name in ("label", "class") if name in names), None)
    return (names.index("filename"), names.index(label)) if label and "filename" in names else None


def read_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Line number, file name and label. The header is the first line that reads as one, and it sets the separator."""
    lines = path.read_text("utf-8-sig", errors="surrogateescape").split("\n")
    headers = (
        (number, separator, columns)
        for number, line in enumerate(lines, 1)
        for separator in ",;\t|"
        if (columns := _columns(line.split(separator)))
    )
    header = next(headers, None)
    if header is None:
        raise DataError(f"{path} has no header line. Save it as UTF-8 with the columns filename and label.")
    start, separator, columns = header
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            file, label = (cells[column].strip() if column < len(cells) else "" for column in columns)
            if bool(file) != bool(label):
                raise csv.Error(f"{file or label!r} needs both a file name and a label")
            if file and _columns(cells) is None:
                yield start + reader.line_num, file, label
    except csv.Error as error:
        raise DataError(f"{path}, line {start + reader.line_num}: {error}. Mend or remove that line.") from None


def _classes(lists: dict[str, Path], images: Path) -> Iterator[ClassPictures]:
    by_stem = defaultdict(list)
    for entry in files_under(images):
        by_stem[Path(entry.name).stem.lower()].append(Path(entry.path))

    def find(file: str) -> Path | None:
        """The file of that name; else the only one that differs just in case or extension."""
        name = Path(file.replace("\\", "/"))
        similar = by_stem.get(name.stem.lower(), [])
        matches = [path for path in similar if path.name.lower() == name.name.lower()] or similar
        matches = [path for path in matches if path.match(name.as_posix())] or matches
        return matches[0] if len(matches) == 1 else None

    labels: dict[Path, str] = {}
    found: list[ClassPictures] = []
    for split, path in lists.items():
        members, missing = defaultdict(set), []
        for line, file, label in read_rows(path):
            if (image := find(file)) is None:
                missing.append(f"{file} (line {line})")
            elif labels.setdefault(image, label) != label:
                raise DataError(f"{path}, line {line}: {file} is both {labels[image]} and {label}. Keep one label.")
            else:
                members[label].add(image)
        if missing:
            raise DataError(
                f"{path} names files that are not in {images}, or are there twice: {some_of(missing)}. "
                "Add the files, or remove the rows."
            )
        found += [ClassPictures(split, label, pictures_of(list(paths))) for label, paths in members.items()]
    return iter(found)


def csv_lists(folder: Path) -> Form | None:
    lists = find_split_paths(folder, "{}.csv")
    images = descend(folder, "images")
    if not lists or not images:
        return None
    require_all_splits(lists, folder, "{}.csv")
    return Form("CSV lists", [*lists.values(), images], lambda: _classes(lists, images), file_per_picture=True)
