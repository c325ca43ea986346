from collections.abc import Iterable


class DataError(Exception):
    """A fault in the user's data. The message names the cause and the cure."""


def some_of(names: Iterable[object], most: int = 5) -> str:
    """A list short enough for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
