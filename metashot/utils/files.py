"""Our file formats, written so that a crash or a full disk leaves the old file whole."""

import hashlib
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from metashot.utils.errors import DAMAGED_ARCHIVE, UserError
from metashot.utils.staging import staging_folder

# What reading a damaged archive, or using a record that lacks its fields, raises.
UNREADABLE_ARCHIVE = (zipfile.BadZipFile, msgspec.ValidationError, ValueError, LookupError, TypeError, AttributeError)
PARTIAL = ".metashot-{}.partial"
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
}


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
    target = Path(os.path.realpath(path))
    partial = target.with_name(PARTIAL.format(secrets.token_hex(8)))
    with _explain_failure(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replace_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which then takes the place of `path`."""
    target = path.resolve()
    # Two folders cannot swap in one step. A kill between the two leaves the old one whole, under this name.
    previous = target.with_name(f".metashot-{secrets.token_hex(8)}.previous")
    with _explain_failure(path), staging_folder(target.parent, target.name) as staging:
        yield staging
        try:
            if target.exists():
                target.rename(previous)
            staging.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
        shutil.rmtree(previous, ignore_errors=True)


def as_json(content: Mapping[str, Any]) -> bytes:
    """Writes one field a line, so that a result's thousands of task scores do not bury the rest."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in content.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replace_atomically(path) as file:
        file.write(as_json(content))


def write_archive(path: Path, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Writes an .npz file of plain arrays, one of which is the JSON that describes the rest."""
    with replace_atomically(path) as file:
        np.savez(file, allow_pickle=False, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)


def read_archive(path: Path, with_arrays: bool = True) -> tuple[Any, dict[str, np.ndarray]]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                arrays = {name: stored[name] for name in stored if name != "record"} if with_arrays else {}
                return json.loads(stored["record"].tobytes()), arrays
        except DAMAGED_ARCHIVE as error:
            raise zipfile.BadZipFile(error) from None


def is_named_as_image(name: str) -> bool:
    return Path(name).suffix.lower() in _IMAGE_SUFFIXES


def place_digest(path: str) -> str:
    """Digests a path, which tells whether a later one is the same, and does not hold this one."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


def restore(variables: Mapping[str, Any], stored: Mapping[str, np.ndarray]) -> None:
    for name, variable in variables.items():
        if stored[name].shape != tuple(variable.shape):
            raise ValueError(f"{name} has another shape")
        variable.assign(stored[name])
