import sys
import zipfile
import zlib
from collections.abc import Iterable
from lzma import LZMAError
from tokenize import TokenError

# What zipfile and NumPy raise for damaged bytes. A flipped bit can ask for a password, or for another compression.
DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, ValueError, TokenError, OSError)


class DataError(Exception):
    """A fault in the data. The message names the cause and the cure."""


def some_of(names: Iterable[object], most: int = 5) -> str:
    """A list short enough for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr, flush=True)
