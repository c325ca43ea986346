"""Downloads that retry and resume, and that leave nothing behind which could pass for data."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from metashot.utils.errors import DAMAGED_ARCHIVE, DataError
from metashot.utils.flags import Flag
from metashot.utils.staging import staging_folder
from metashot.version import __version__

PAUSE_SECONDS = 1.0  # before the second attempt; it then doubles
_ATTEMPTS, _LONGEST_PAUSE = 5, 300
_CUT = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
Expected = str | int | None  # a file's SHA-256, or else its size in bytes, where either is known


def refusal_offline(title: str, root: Path, by_hand: str) -> str | None:
    """Says why a missing data set may not be downloaded, or gives None if it may."""
    if os.environ.get("METASHOT_OFFLINE", "").strip().lower() in ("", "0", "false", "no", "off"):
        return None
    return f"{root} does not hold {title}, and METASHOT_OFFLINE forbids downloading it. {by_hand}"


def _session() -> requests.Session:
    retry = Retry(
        _ATTEMPTS,
        backoff_factor=PAUSE_SECONDS,
        status_forcelist=(408, 429, 500, 502, 503, 504),
        raise_on_status=False,
        retry_after_max=_LONGEST_PAUSE,
    )
    session = requests.Session()
    # Some hosts refuse a library's own name. Compression would shift the offsets that resuming counts.
    session.headers.update({"User-Agent": f"metashot/{__version__}", "Accept-Encoding": "identity"})
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _transfer(session: requests.Session, url: str, partial: Path) -> bool:
    """Asks for what `partial` still lacks, and returns whether all of it came."""
    version = partial.with_suffix(".version")  # of the server's file, so that two versions are never joined
    done = partial.stat().st_size if partial.exists() and version.exists() else 0
    resuming = {"Range": f"bytes={done}-", "If-Range": version.read_text()} if done else {}
    with session.get(url, headers={k: v for k, v in resuming.items() if v}, stream=True, timeout=60) as response:
        stated = response.headers
        is_rest = response.status_code == 206 and stated.get("Content-Range", "").startswith(f"bytes {done}-")
        if response.status_code in (206, 416) and not is_rest:
            partial.unlink(missing_ok=True)
            return False
        response.raise_for_status()
        if stated.get("Content-Type", "").startswith("text/html"):
            raise DataError("the server sent an HTML page instead of the file")
        done = done if is_rest else 0
        size = done + int(stated["Content-Length"]) if "Content-Length" in stated else None
        of_size = tqdm.format_sizeof(size, "B") if size else "of unknown size"
        resumed = f", resuming at {tqdm.format_sizeof(done, 'B')}" if done else ""
        print(f"Downloading {url} ({of_size}){resumed}", file=sys.stderr, flush=True)
        if size and size - done > (free := shutil.disk_usage(partial.parent).free):
            raise DataError(f"it takes {of_size}, and its disk has {tqdm.format_sizeof(free, 'B')} free")
        etag = stated.get("ETag", "")
        version.write_text(etag if etag.startswith('"') else stated.get("Last-Modified", ""))
        bar = tqdm(total=size, initial=done, unit="B", unit_scale=True, disable=None)
        with partial.open("ab" if done else "wb") as file, bar, suppress(*_CUT):
            for chunk in response.iter_content(2**14):
                bar.update(file.write(chunk))
            return True
    return False


def _mismatch(path: Path, expected: Expected) -> str | None:
    if isinstance(expected, int):
        size = path.stat().st_size
        return None if size == expected else f"{size:,} bytes, and not the expected {expected:,}"
    with path.open("rb") as file:
        digest = expected and hashlib.file_digest(file, "sha256").hexdigest()
    return None if digest == expected else f"the SHA-256 {digest}, and not the expected {expected}"


def _fetch(url: str, partial: Path, expected: Expected) -> None:
    failures = longest = 0
    with _session() as session:
        while not _transfer(session, url, partial):
            size = partial.stat().st_size if partial.exists() else 0
            failures, longest = (0, size) if size > longest else (failures + 1, longest)
            if failures == _ATTEMPTS:
                partial.unlink(missing_ok=True)
                raise DataError(f"the connection closed after {size:,} bytes, {_ATTEMPTS} times in a row")
            time.sleep(PAUSE_SECONDS * 2**failures)
    if mismatch := _mismatch(partial, expected):
        partial.unlink()
        raise DataError(
            f"{url.rpartition('/')[2]} has {mismatch}. "
            "If you trust it all the same, download it yourself: a file that you place is not checked"
        )


@contextmanager
def downloads(title: str, root: Path, by_hand: str) -> Iterator[Callable[[Mapping[str, Expected]], Path]]:
    """Gives a function from addresses, with what is known of their files, to a passing folder with the files.

    What an interrupted transfer has fetched waits in a hidden folder in `root`, for the next attempt.
    """
    if refusal := refusal_offline(title, root, by_hand):
        raise DataError(refusal)
    waiting = root / f".metashot-{title}.download"

    def fetch(urls: Mapping[str, Expected]) -> Path:
        waiting.mkdir(exist_ok=True)
        for url, expected in urls.items():
            partial = waiting / f"{url.rpartition('/')[2]}.partial"
            if not partial.with_suffix(".whole").exists():
                _fetch(url, partial, expected)
                partial.rename(partial.with_suffix(".whole"))
        (staging / "files").mkdir()
        for whole in waiting.glob("*.whole"):
            whole.rename(staging / "files" / whole.stem)
        return staging / "files"

    try:
        with staging_folder(root, title) as staging:
            try:
                yield fetch
            finally:
                if not any(path.suffix != ".version" for path in waiting.glob("*")):
                    shutil.rmtree(waiting, ignore_errors=True)
    except (*DAMAGED_ARCHIVE, DataError) as error:
        elsewhere = f" If you may not write there, give another {Flag('data_dir')}, or set METASHOT_CACHE."
        advice = elsewhere if getattr(error, "filename", None) else ""
        raise DataError(f"Could not download {title}: {str(error).rstrip('.')}.{advice} {by_hand}") from None
