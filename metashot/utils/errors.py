"""The errors that a user can put right, and help in wording them."""

import difflib
import zipfile
import zlib
from collections.abc import Iterable
from lzma import LZMAError
from tokenize import TokenError

# What zipfile and NumPy raise for damaged bytes. A flipped bit can ask for a password, or for another compression.
DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, ValueError, TokenError, OSError)


class MetashotError(Exception):
    """The base of `UserError` and `DataError`. The message names the cause and the cure."""


class UserError(MetashotError):
    """A mistake in an argument, a setting or a path."""


class Diverged(UserError):
    """Training or scoring met NaN or infinity."""


class DataError(MetashotError):
    """A fault in the data, such as a missing split or an image that cannot be read."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work."""

    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return Interrupted, (self.signal_number, str(self))


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest name, with a space before it, or nothing if none is near."""
    nearest = difflib.get_close_matches(typed.lower(), list(known), n=1, cutoff=0.45)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def some_of(names: Iterable[object], most: int = 5) -> str:
    """Returns a list short enough for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
