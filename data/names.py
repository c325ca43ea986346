"""Class and file names, which one computer spells with composed accents and another with decomposed ones."""

import unicodedata
from collections import Counter
from collections.abc import Sequence


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Equal for names that differ only in spelling or letter case."""
    return composed(name).casefold()


def in_one_spelling(names: Sequence[str]) -> list[str]:
    """A name that occurs in several spellings gets the composed one. Any other stays as its owner wrote it."""
    spellings = Counter(map(composed, set(names)))
    chosen = {name: composed(name) if spellings[composed(name)] > 1 else name for name in set(names)}
    return [chosen[name] for name in names]
