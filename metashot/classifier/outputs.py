"""Checks of where results are to go, made before the work that they would waste."""

import os
from pathlib import Path

from metashot.data.errors import some_of
from metashot.data.images.decoding import is_named_as_image
from metashot.errors import UserError

CARD, EXTRAS, CLASSIFIER = "README.md", "assets.extra", "classifier.npz"
_OF_AN_EXPORT = {CARD, EXTRAS, "saved_model.pb", "fingerprint.pb", "variables", "assets", ".DS_Store", "Thumbs.db"}


def _check_parent(path: Path) -> None:
    existing = next((parent for parent in path.resolve().parents if parent.exists()), path)
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"Cannot write {path}: {existing} is not a folder that you may write to. Name another place.")


def check_output_file(path: Path) -> None:
    if path.exists() and (not path.is_file() or is_named_as_image(path.name)):
        raise UserError(f"Cannot write {path}: it is a folder, a device or a photo. Name another file.")
    _check_parent(path)


def check_export_folder(folder: Path) -> None:
    """An export replaces the whole folder, so that may hold nothing but an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"Cannot export to {folder}: it is a file. Name a folder.")
    ours = _OF_AN_EXPORT if (folder / EXTRAS / CLASSIFIER).exists() else {".DS_Store"}
    if others := sorted({path.name for path in folder.glob("*")} - ours):
        raise UserError(f"Cannot export to {folder}: that would remove its {some_of(others)}. Name a new folder.")
    _check_parent(folder)
