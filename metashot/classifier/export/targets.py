"""What `predict` writes, and how it knows its own earlier outputs. It needs no TensorFlow."""

import csv
import hashlib
import importlib.util
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from metashot.utils.errors import UserError
from metashot.utils.files import UNREADABLE_ARCHIVE, read_archive
from metashot.utils.outputs import OutputFile, OutputFolder, PathLike, holds

CARD, EXTRAS, CLASSIFIER = "README.md", "assets.extra", "classifier.npz"
_OF_AN_EXPORT = re.compile(
    r"(saved_model|fingerprint)\.pb|assets/|variables/(variables\.(index|data-\d{5}-of-\d{5}))?"
    r"|assets\.extra/((classifier|backbone|checkpoint)\.npz)?"
)
_OF_THE_SYSTEM = (".DS_Store", "Thumbs.db")
MAKER = "metashot"  # by which a converted model is known as ours
CSV_COLUMNS, CSV_DETAILS = ["path", "label", "probability"], ["runner_up", "runner_up_probability", "true_label"]


def _is_our_csv(path: Path) -> bool:
    """A spreadsheet that saves it again, with someone's corrections, drops the probabilities' last zeros."""
    headers = [f"\ufeff{','.join(columns)}\r\n" for columns in (CSV_COLUMNS, CSV_COLUMNS + CSV_DETAILS)]
    with suppress(csv.Error), path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = (row[2:3] for row in csv.reader(file))
        return file.readline(200) in headers and all(re.fullmatch(r"\d\.\d{6}", "".join(row)) for row in rows)
    return False


def _is_our_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.rfind(f"{MAKER}/".encode()) >= 0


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


def onnx_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    if not importlib.util.find_spec("tf2onnx"):
        raise UserError("--onnx needs a converter that is not installed. Run: pip install tf2onnx")
    return OutputFile(path, "--onnx", holds(b"\x08", b"\x12\x08" + MAKER.encode()), inputs)  # its producer's name


def tflite_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, "--tflite", _is_our_tflite, inputs)


@contextmanager
def opening_export(folder: Path) -> Iterator[Path]:
    """The file of an export's record."""
    path = folder / EXTRAS / CLASSIFIER
    if not path.is_file():
        state = f"has no {EXTRAS}/{CLASSIFIER}" if folder.exists() else "does not exist"
        raise UserError(f"--classifier: {folder} {state}. Name a folder that --export wrote; for a run, use --ckpt.")
    try:
        yield path
    except (*UNREADABLE_ARCHIVE, FileNotFoundError) as error:
        raise UserError(f"The export {folder} is damaged ({error}). Copy the whole folder again.") from None
