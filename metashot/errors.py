import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work."""

    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest name, with a space before it, or nothing if none is near."""
    nearest = difflib.get_close_matches(typed.lower(), list(known), n=1, cutoff=0.45)
    return f" Did you mean {nearest[0]}?" if nearest else ""
