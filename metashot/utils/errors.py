"""The errors that a user can put right, and help in wording them."""

import difflib
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from lzma import LZMAError
from tokenize import TokenError

# What zipfile and NumPy raise for damaged bytes. A flipped bit can ask for a password, or for another compression.
DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, ValueError, TokenError, OSError)
_on_a_command_line = ContextVar("on_a_command_line", default=False)
# A whole command that a message quotes stays as it is. Any other flag is an argument to a caller in Python.
_FLAG = re.compile(
    r"(`[^`]*`|\S+\.py(?: --\S+)+|--list(?: with --config)?|--help)|(?<![\w/-])--(\w+)(=[^\s,;]*[^\s,;.:])?"
)
_ARGUMENTS = {
    "set": "settings",
    "export": "folder",
    "classifier": "folder",
    "onnx": "save_onnx",
    "tflite": "save_tflite",
    "mediapipe": "save_mediapipe",
}


@contextmanager
def on_a_command_line() -> Iterator[None]:
    token = _on_a_command_line.set(True)
    try:
        yield
    finally:
        _on_a_command_line.reset(token)


def _as_argument(found: re.Match[str]) -> str:
    quoted, flag, value = found.groups()
    if quoted:
        return quoted
    if flag == "set" and value and value.count("=") > 1:
        _, name, setting = value.split("=", 2)
        return f"settings={{{name!r}: {setting!r}}}"
    return _ARGUMENTS.get(flag, flag) + value if value else f"`{_ARGUMENTS.get(flag, flag)}`"


def for_the_caller(message: str) -> str:
    """Messages are written with flags. A caller in Python reads them with arguments."""
    return message if _on_a_command_line.get() else _FLAG.sub(_as_argument, message)


class MetashotError(Exception):
    """The base of `UserError` and `DataError`. The message names the cause and the cure."""

    def __str__(self) -> str:
        return for_the_caller(super().__str__())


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
    """A sentence that suggests the nearest name, with a space before it, or nothing if none is near."""
    nearest = difflib.get_close_matches(typed.lower(), list(known), n=1, cutoff=0.45)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def some_of(names: Iterable[object], most: int = 5) -> str:
    """A list short enough for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
