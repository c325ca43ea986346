"""Keeps class and file names mere text wherever they are written."""

import re
import unicodedata

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")
_FORMULA_STARTS = ("=", "+", "-", "@")


def plain(text: str) -> str:
    """Makes text valid Unicode, since a file name's bytes need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    """Makes text safe for a terminal, which would obey control characters."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], plain(text))


def _is_live(text: str) -> bool:
    bare = text.lstrip("'")  # so that `from_cell` can tell our apostrophe from the name's own
    return bare.startswith(("\t", "\r", "\n")) or unicodedata.normalize("NFKC", bare).lstrip().startswith(
        _FORMULA_STARTS
    )


def cell(text: str) -> str:
    """Makes text safe for a spreadsheet, which would run a formula, even one in full-width signs."""
    return "'" * _is_live(text) + plain(text)


def from_cell(text: str) -> str:
    """Undoes `cell`."""
    unescaped = _ESCAPED_BYTE.sub(lambda found: chr(int(found[1], 16)), text)
    return unescaped.removeprefix("'") if _is_live(text) else unescaped


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration_in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute"
