"""Where the cache lies, and the versions of what it holds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from metashot.utils.errors import DataError

# Raise one when the same input would give other pixels or classes, or other features. A test pins their values.
PIXELS_VERSION = 1
FEATURES_VERSION = 1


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
