"""What `predict` writes, and how it knows its own earlier outputs. It needs no TensorFlow."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from metashot.files import UNREADABLE_ARCHIVE, read_archive
from metashot.outputs import OutputFile, OutputFolder, PathLike, holds

CARD, EXTRAS, CLASSIFIER = "README.md", "assets.extra", "classifier.npz"
_OF_AN_EXPORT = re.compile(
    r"(saved_model|fingerprint)\.pb|assets/|variables/(variables\.(index|data-\d{5}-of-\d{5}))?"
    r"|assets\.extra/((classifier|backbone|checkpoint)\.npz)?"
)
_OF_THE_SYSTEM = (".DS_Store", "Thumbs.db")
_CSV_HEADER = re.compile(rb"\xef\xbb\xbfpath,label,probability\r\n")


def _is_our_csv(path: Path) -> bool:
    """A spreadsheet that saves it again, with someone's corrections, drops the probabilities' last zeros."""
    with path.open("rb") as file:
        has_our_header = _CSV_HEADER.fullmatch(file.readline(200))
        return bool(has_our_header) and all(re.search(rb",\d\.\d{6}\r", row) for row in file if row[-2:] == b"\r\n")


def _strangers(folder: Path) -> list[str]:
    record = None
    with suppress(OSError, *UNREADABLE_ARCHIVE):
        record = read_archive(folder / EXTRAS / CLASSIFIER, with_arrays=False)[0]

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
        if record is None or path.is_symlink():
            return False
        if name == CARD and "card" in record:
            return hashlib.sha256(path.read_bytes()).hexdigest() == record["card"]
        if name == CARD:
            return holds(b"# Image classifier", b"made by metashot")(path)
        return bool(_OF_AN_EXPORT.fullmatch(name))

    others = (path for path in folder.rglob("*") if path.name not in _OF_THE_SYSTEM and not is_ours(path))
    return [path.relative_to(folder).as_posix() for path in islice(others, 1)]


def csv_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, "--csv", _is_our_csv, inputs)


def report_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, "--report", holds(b"<!DOCTYPE html>", b">Made by metashot "), inputs)


def export_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFolder:
    return OutputFolder(path, "--export", _strangers, inputs)
