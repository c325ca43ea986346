"""Where data lies."""

import os
from pathlib import Path

from metashot.utils.cache import cache_root


def default_data_root() -> Path:
    return Path(os.environ.get("METASHOT_DATA") or cache_root() / "data").expanduser().absolute()


def descend(folder: Path, *names: str) -> Path | None:
    """Finds `folder/name/…` in any letter case, if it exists."""
    for name in names:
        if not (folder / name).exists():
            entries = sorted(folder.iterdir()) if folder.is_dir() else []
            name = next((entry.name for entry in entries if entry.name.lower() == name.lower()), "")
            if not name:
                return None
        folder /= name
    return folder
