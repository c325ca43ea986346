"""Where data and caches live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from metashot.data.errors import DataError


def cache_root() -> Path:
    return Path(os.environ.get("METASHOT_CACHE") or platformdirs.user_cache_dir("metashot")).expanduser().absolute()


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Could not fill the cache in {cache_root()}: {error}. If that folder is read-only or its disk is full, "
            "set METASHOT_CACHE to another folder."
        ) from None


def default_data_root() -> Path:
    return Path(os.environ.get("METASHOT_DATA") or cache_root() / "data").expanduser().absolute()


def descend(folder: Path, *names: str) -> Path | None:
    """`folder/name/…` in any letter case, if it exists."""
    for name in names:
        if not (folder / name).exists():
            entries = sorted(folder.iterdir()) if folder.is_dir() else []
            name = next((entry.name for entry in entries if entry.name.lower() == name.lower()), "")
            if not name:
                return None
        folder /= name
    return folder
