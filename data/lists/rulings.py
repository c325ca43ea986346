"""A report's list names each photo by its content too. A label follows that content, and not the file's name."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from metashot.data.lists.list_files import Entry, ListFile
from metashot.data.walking import files_under
from metashot.utils.console import note
from metashot.utils.errors import some_of
from metashot.utils.files import is_named_as_image

Finder = Callable[[Entry, Path], Path | None]  # from an entry and its list to its photo


def content_digest(path: Path) -> str:
    """Gives the SHA-256 of a file's bytes, or an empty text if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _photos_in(place: Path) -> list[Path]:
    files = map(Path, files_under(place)) if place.is_dir() else [place]
    return [file for file in files if is_named_as_image(file.name)]


def following_content(listed: ListFile, find: Finder, elsewhere: Sequence[Path] = ()) -> ListFile:
    """Points each entry that has a digest at a file with that content, or else moves it to `lost`.

    A photo that is no longer at its path is looked for beside that path, and in the folders `elsewhere`.
    """

    @cache
    def by_digest(place: Path) -> dict[str, Path]:
        return {content_digest(photo): photo for photo in _photos_in(place)}

    def followed(entry: Entry) -> Entry | None:
        if not entry.digest:
            return entry
        at_its_path = find(entry, listed.path)
        if at_its_path and content_digest(at_its_path) == entry.digest:
            return entry
        beside = [at_its_path.parent] if at_its_path else []
        moved = next(filter(None, (by_digest(place).get(entry.digest) for place in (*beside, *elsewhere))), None)
        return entry._replace(file=os.path.abspath(moved)) if moved else None

    found = list(map(followed, listed.entries))
    lost = [entry for entry, now in zip(listed.entries, found, strict=True) if now is None]
    if lost:
        note(
            f"{listed.path} is stale in {len(lost):,} rows, which were left out. Their photos are gone, or other "
            f"photos now have their names: {some_of((entry.file for entry in lost), 3)}"
        )
    return listed._replace(entries=[entry for entry in found if entry], lost=lost)
