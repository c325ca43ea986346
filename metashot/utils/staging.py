import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def staging_folder(root: Path, name: str) -> Iterator[Path]:
    """Yields an empty folder in `root`, held by one process at a time and removed afterwards.

    The caller renames what is complete out of it. What a killed process left is cleared first.
    """
    root.mkdir(parents=True, exist_ok=True)
    folder, lock = (root / f".metashot-{name[:40]}.{ending}" for ending in ("partial", "lock"))
    with FileLock(lock):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows cannot remove an open file
                lock.unlink()
