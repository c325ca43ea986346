"""Each photo's features and small pictures, by the photo's content and the backbone. The longest unused go first."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from metashot.utils.cache import cache_root
from metashot.utils.console import note
from metashot.utils.errors import UserError

_FILE = "photos-2.sqlite"
_LIMIT, _USUAL_MEGABYTES = "METASHOT_PHOTO_CACHE_MB", 1000
# A write-ahead log would not work on NFS, where homes often lie. A cache need not wait for the disk.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS photos (key TEXT PRIMARY KEY, used REAL, features BLOB, thumbnail BLOB, preview BLOB);
CREATE INDEX IF NOT EXISTS by_use ON photos (used);
"""
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_FORGET = "DELETE FROM photos WHERE key = (SELECT key FROM photos ORDER BY used LIMIT 1)"


def _most_bytes() -> float:
    try:
        return 1e6 * float(os.environ.get(_LIMIT) or _USUAL_MEGABYTES)
    except ValueError:
        raise UserError(f"{_LIMIT} is {os.environ[_LIMIT]!r}. Set it to a number of megabytes, or to 0.") from None


class PhotoCache:
    """`backbone` is the key of all but a photo's content; with None it keeps nothing. Several threads may use it."""

    def __init__(self, backbone: str | None) -> None:
        self._backbone, self._most_bytes, self._path = backbone, _most_bytes(), cache_root() / _FILE
        self._lock, self._is_open = threading.Lock(), backbone is not None and self._most_bytes > 0
        if self._is_open:
            with self._guarded():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.touch(0o600)  # it holds pictures of the photos
                self._database = sqlite3.connect(self._path, 30, isolation_level=None, check_same_thread=False)
                self._database.executescript(_SCHEMA)
                self._shrink()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turns the cache off if it fails, which then costs time and nothing else."""
        with self._lock:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                if self._is_open:
                    note(f"going on without the cache {self._path} ({error}). If it is damaged, delete it")
                self._is_open = False

    def _shrink(self) -> None:
        while (
            self._database.execute(_SIZE).fetchone()[0] > self._most_bytes and self._database.execute(_FORGET).rowcount
        ):
            pass

    def get(self, digest: str) -> tuple[np.ndarray, bytes, bytes] | None:
        key = f"{self._backbone} {digest}"
        with self._guarded():
            query = "SELECT features, thumbnail, preview FROM photos WHERE key = ?"
            if self._is_open and digest and (found := self._database.execute(query, [key]).fetchall()):
                self._database.execute("UPDATE photos SET used = ? WHERE key = ?", [time.time(), key])
                features, thumbnail, preview = found[0]
                return np.frombuffer(features, "<f4"), thumbnail, preview
        return None

    def put(self, digest: str, features: np.ndarray, thumbnail: bytes, preview: bytes) -> None:
        with self._guarded():
            if self._is_open and digest:
                row = f"{self._backbone} {digest}", time.time(), features.astype("<f4").tobytes(), thumbnail, preview
                self._database.execute("REPLACE INTO photos VALUES (?, ?, ?, ?, ?)", row)
                self._shrink()

    def close(self) -> None:
        with self._guarded():
            self._is_open = False
            if hasattr(self, "_database"):
                self._database.close()
