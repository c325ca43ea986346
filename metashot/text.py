"""Keeps class and file names mere text wherever they are written."""

import re
import unicodedata

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA_STARTS = ("=", "+", "-", "@")


def plain(text: str) -> str:
    """A file name's bytes need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    """For a terminal, which would obey control characters."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], plain(text))


def cell(text: str) -> str:
    """For a spreadsheet, which would run a formula, even one in full-width signs."""
    is_live = text.startswith(("\t", "\r", "\n")) or unicodedata.normalize("NFKC", text).lstrip().startswith(
        _FORMULA_STARTS
    )
    return "'" * is_live + plain(text)
