"""Reads pickles that hold only arrays and plain containers, and never runs code from them.

NumPy's own constructors are not handed to the file either: a forged dtype can make them treat raw
bytes as pointers to objects.
"""

import math
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from metashot.utils.errors import DataError

MAX_BYTES = 32 * 2**30


class _Forbidden(Exception):
    pass


def as_text(value: object) -> str:
    """Decodes Python 2's strings, which arrive as bytes."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


class _Dtype:
    """Takes only a type code and a byte order from the file."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(as_text(code))
        if self.dtype.kind not in "biufSUO":
            raise _Forbidden(f"an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(as_text(state[1]))  # type: ignore[arg-type]


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, stored, fortran_order, content = state[-4:]
        if stored.dtype.hasobject and len(content) != math.prod(shape):
            raise pickle.UnpicklingError("an array's shape does not match its content")
        super().__setstate__((1, shape, stored.dtype, fortran_order, content))


def _from_buffer(buffer: bytes, stored: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(buffer, stored.dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


_ALLOWED: dict[str, object] = {
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": lambda stored, content: np.frombuffer(content, stored.dtype)[0].item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # how protocol 2 stores Python 3's bytes
    "builtins.bytes": lambda: b"",
    "builtins.list": list,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if wanted not in _ALLOWED:
            raise _Forbidden(ascii(f"{module}.{name}"))
        return _ALLOWED[wanted]


def load_pickle(path: Path) -> Any:
    """Returns the content of a pickle from Python 2 or 3. A dict's field names come back as str."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB for a pickle. Save fewer rows.")
    with path.open("rb") as file:
        if file.peek().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise DataError(f"{path} is an HTML page, as a failed download leaves, not a pickle. Download it again.")
        if file.peek().startswith(b"PK\3\4"):
            raise DataError(
                f"{path} is a zip, as torch.save and numpy.savez write, and not a pickle. "
                "Load it as it was saved, and write its NumPy arrays with pickle.dump."
            )
        try:
            content = _Unpickler(file, encoding="bytes").load()
        except _Forbidden as error:
            raise DataError(
                f"{path} asks for {error}, which could run code, so it was not loaded. "
                "Save it again with only NumPy arrays, lists and dicts."
            ) from None
        except Exception as error:  # damaged bytes make the unpickler raise nearly anything
            raise DataError(
                f"{path} is truncated or not a pickle ({str(error) or type(error).__name__}). "
                "Download or copy it again."
            ) from None
    return {as_text(name): value for name, value in content.items()} if isinstance(content, dict) else content
