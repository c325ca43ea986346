"""Our file formats, written so that a crash or a full disk leaves the old file whole."""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from metashot.data.staging import staging_folder
from metashot.errors import UserError

# What reading a damaged archive, or using a record that lacks its fields, raises.
UNREADABLE_ARCHIVE = (zipfile.BadZipFile, ValueError, KeyError, TypeError, AttributeError, EOFError)


@contextmanager
def _explain_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror}. What was saved before is intact. "
            "Free some disk space or make the folder writable, then run the same command again."
        ) from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise UserError(f"Could not write {path}: it is a folder or a device. Name a file.")
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    with _explain_failure(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replace_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which then takes the place of `path`."""
    target = path.resolve()
    # Two folders cannot swap in one step. A kill between the two leaves the old one whole, under this name.
    previous = target.with_name(f".{target.name}.previous")
    with _explain_failure(path), staging_folder(target.parent, target.name) as staging:
        yield staging
        try:
            if target.exists():
                shutil.rmtree(previous, ignore_errors=True)
                target.rename(previous)
            staging.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
        shutil.rmtree(previous, ignore_errors=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One field a line: a result's thousands of task scores then do not bury the rest."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in content.items()]
    with replace_atomically(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def write_archive(path: Path, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz file of plain arrays, one of which is the JSON that describes the rest."""
    with replace_atomically(path) as file:
        np.savez(file, allow_pickle=False, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)


def read_archive(path: Path, with_arrays: bool = True) -> tuple[Any, dict[str, np.ndarray]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
        arrays = {name: stored[name] for name in stored if name != "record"} if with_arrays else {}
        return json.loads(stored["record"].tobytes()), arrays
