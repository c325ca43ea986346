"""A flag as a value. In a message it reads as a flag on a command line, and as an argument in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_on_a_command_line = ContextVar("on_a_command_line", default=False)
_IN_PYTHON = {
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


@dataclass(frozen=True)
class Flag:
    name: str
    value: object = None

    @property
    def typed(self) -> str:
        """The form that a command line takes."""
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"

    def __str__(self) -> str:
        if _on_a_command_line.get():
            return self.typed
        name = _IN_PYTHON.get(self.name, self.name)
        return f"`{name}`" if self.value is None else f"{name}={self.value}"


@dataclass(frozen=True)
class Change:
    """A change to one setting."""

    name: str
    value: object

    def __str__(self) -> str:
        if _on_a_command_line.get():
            return f"--set={self.name}={self.value}"
        return f"settings={{{self.name!r}: {str(self.value)!r}}}"
