"""Walking through folders as people leave them, with their links and their systems' files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from metashot.utils.console import note
from metashot.utils.files import is_named_as_image

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if not is_hidden(entry.name) and os.path.isdir(entry))


def leads_back(link: Path, trees: Sequence[Path]) -> bool:
    """Says whether a folder is a link into one of `trees`, or to a folder that holds one or holds the link itself."""
    if not link.is_symlink():
        return False
    target, roots = link.resolve(), [tree.resolve() for tree in trees]
    is_above = any(inner.is_relative_to(target) for inner in (link.parent.resolve(), *roots))
    return is_above or any(map(target.is_relative_to, roots))


def files_under(folder: Path, trees: Sequence[Path] = (), say: bool = False) -> Iterator[os.DirEntry[str]]:
    """Yields visible files at any depth, in a fixed order. Links are followed, unless back into `folder` or `trees`."""
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not is_hidden(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield entry  # a dead link or a loop, which decoding reports
        elif entry.is_file():  # a pipe is not opened
            yield entry
        elif entry.is_dir() and is_followed(Path(entry.path), (*trees, folder), say):
            yield from files_under(Path(entry.path), (*trees, folder), say)


def is_followed(folder: Path, trees: Sequence[Path], say: bool = True) -> bool:
    is_back = leads_back(folder, trees)
    if is_back and say:
        note(f"passed over the link {folder}, which leads back to the folders around it")
    return not is_back


def has_images(folder: Path) -> bool:
    return any(is_named_as_image(file.name) for file in files_under(folder))
