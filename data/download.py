"""Downloads that arrive whole or leave nothing behind."""

import http.client
import shutil
import sys
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from .errors import DataError


@contextmanager
def explain_failure(what: str, by_hand: str) -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error, DataError) as error:
        raise DataError(f"Could not download {what}: {str(error).rstrip('.')}. {by_hand}") from None


def fetch(url: str, target: Path) -> None:
    print(f"Downloading {url}", file=sys.stderr, flush=True)
    with urllib.request.urlopen(url, timeout=60) as response, target.open("wb") as file:
        if response.headers.get_content_type() == "text/html":
            raise DataError("the server sent an HTML page instead of the file")
        size = response.length
        with tqdm.wrapattr(file, "write", total=size, desc=target.name, disable=None) as counted:
            shutil.copyfileobj(response, counted)
        if size is not None and file.tell() != size:
            raise DataError(f"the connection closed after {file.tell():,} of {size:,} bytes")
