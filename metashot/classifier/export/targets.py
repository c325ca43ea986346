"""What `predict` writes, and how it knows its own earlier outputs. It needs no TensorFlow."""

import importlib.util
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from metashot.classifier.photos.listings import CSV_COLUMNS
from metashot.runs import upgrade
from metashot.utils.errors import UserError
from metashot.utils.files import UNREADABLE_ARCHIVE, read_archive
from metashot.utils.flags import Flag
from metashot.utils.outputs import OF_THE_SYSTEM, OutputFile, OutputFolder, PathLike, holds, json_with

FORMAT_VERSION = 5
CARD, EXTRAS, CLASSIFIER = "README.md", "assets.extra", "classifier.npz"
_OF_AN_EXPORT = re.compile(
    r"(saved_model|fingerprint)\.pb|assets/|variables/(variables\.(index|data-\d{5}-of-\d{5}))?"
    r"|assets\.extra/((classifier|backbone|checkpoint)\.npz)?"
)
MAKER = "metashot"  # by which a converted model is known as ours


def _looks_like_our_csv(path: Path) -> bool:
    """Recognises our labels, also once a spreadsheet has saved them again."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return re.split("[,;\t]", file.readline(200).strip())[: len(CSV_COLUMNS)] == CSV_COLUMNS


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
        return name == CARD or bool(_OF_AN_EXPORT.fullmatch(name))

    others = (path for path in folder.rglob("*") if path.name not in OF_THE_SYSTEM and not is_ours(path))
    return [path.relative_to(folder).as_posix() for path in islice(others, 1)]


def csv_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, Flag("csv"), _looks_like_our_csv, inputs)


def report_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, Flag("report"), holds(b"<!DOCTYPE html>", b">Made by metashot "), inputs)


def export_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFolder:
    return OutputFolder(path, Flag("export"), _strangers, inputs)


def check_can_quantize_onnx() -> None:
    if not importlib.util.find_spec("onnxruntime"):
        raise UserError(
            f"{Flag('int8')} needs ONNX Runtime's own tools for {Flag('onnx')}. Run: pip install onnxruntime"
        )


def onnx_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    if not importlib.util.find_spec("tf2onnx"):
        raise UserError(f"{Flag('onnx')} needs a converter that is not installed. Run: pip install tf2onnx")
    return OutputFile(path, Flag("onnx"), holds(b"\x08", b"\x12\x08" + MAKER.encode()), inputs)  # its producer's name


def tflite_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, Flag("tflite"), _is_our_tflite, inputs)


def mediapipe_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, Flag("mediapipe"), _is_our_tflite, inputs)


def summary_target(path: PathLike, inputs: Iterable[PathLike | None]) -> OutputFile:
    return OutputFile(path, Flag("summary"), json_with("estimate"), inputs)


@contextmanager
def opening_export(folder: Path) -> Iterator[Path]:
    """Yields the file of an export's record."""
    path = folder / EXTRAS / CLASSIFIER
    if not path.is_file():
        state = f"has no {EXTRAS}/{CLASSIFIER}" if folder.exists() else "does not exist"
        raise UserError(
            f"{Flag('classifier')}: {folder} {state}. Name a folder that {Flag('export')} wrote; for a run, use "
            f"{Flag('ckpt')}."
        )
    try:
        yield path
    except (*UNREADABLE_ARCHIVE, FileNotFoundError) as error:
        raise UserError(f"The export {folder} is damaged ({error}). Copy the whole folder again.") from None


def read_export(folder: Path, with_arrays: bool = True) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Reads an export's record, in today's form, and its arrays."""
    with opening_export(folder) as path:
        record, arrays = read_archive(path, with_arrays)
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer metashot. Upgrade metashot to open it.")
        return upgrade.export(record, path.parent), arrays
