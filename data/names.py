"""Class and file names, which people and their tools spell in many ways. Every reader tidies its labels here."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from metashot.utils.console import note

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))  # spaces of no width
_NO_CLASS = re.compile(r"|-1(\.0*)?|nan|NaN|NAN|<NA>")  # "Nan" may be a name


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Folds a name, so that it is equal to those that differ only in spelling or letter case."""
    return composed(name).casefold()


def tidied(label: str) -> str:
    """Composes its accents, drops white space at its ends, and leaves single plain spaces between its words."""
    return " ".join(composed(label).translate(_INVISIBLE).split())


def is_class(label: str) -> bool:
    """Says whether a label names a class. Blanks, -1 and nan are what tools write for a row that has no label."""
    return not _NO_CLASS.fullmatch(tidied(label))


def say_unlabelled(count: int, where: object) -> None:
    if count:
        note(f"left out {count:,} rows of {where} that have no class, since their label is blank, -1 or nan")


def in_one_spelling(names: Sequence[str]) -> list[str]:
    """Makes each name's spellings one.

    A name that occurs in several spellings gets the tidied one. Any other stays as its owner wrote it.
    """
    spellings = Counter(map(tidied, set(names)))
    chosen = {name: tidied(name) if spellings[tidied(name)] > 1 else name for name in set(names)}
    return [chosen[name] for name in names]
