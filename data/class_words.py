"""The words that a text tower is given for each class: its own name, tidied, or a user's."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from metashot.data.leaks import is_wordnet_id
from metashot.data.names import folded, tidied
from metashot.utils.errors import DataError, UserError, some_of
from metashot.utils.flags import Flag

USUAL_PROMPT = "a photo of {}."
_MOST_BYTES = 2**26
_SEPARATORS = "\t,;|:= "


def check_prompt(prompt: str) -> None:
    if prompt.count("{}") != 1:
        raise UserError(f"{Flag('prompt')} needs one {{}}, where the name goes, as in {USUAL_PROMPT!r}.")


def as_words(name: str) -> str:
    """Turns a folder's name, such as `001.Black_footed_Albatross` or `AnnualCrop`, into plain words."""
    name = re.sub(r"^(?:\d+[._]|n\d{8}[-_ ])\s*(?=[^\W\d_])", "", tidied(name))
    name = "".join(
        f" {letter}" if letter.isupper() and before.islower() else letter
        for before, letter in zip(f" {name}", name, strict=False)
    )
    return " ".join(re.split(r"[-_/\s]+", name)).strip()


def _says_nothing(words: str) -> bool:
    is_numbered = re.fullmatch(r"(?:class|label|category|character|train|val|test|[\W\d_])*", words, re.IGNORECASE)
    return bool(is_numbered and re.search(r"\d|^$", words)) or is_wordnet_id(words)


def _entry(line: str, known: Mapping[str, str]) -> tuple[str, str] | None:
    """Reads a line that begins with a class. A separator is preferred to a space, which a class's name may have."""
    for separator in filter(line.__contains__, _SEPARATORS):
        first, *rest = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if name := known.get(folded(tidied(first))):
            words = " ".join(rest) if separator == " " else next(filter(str.strip, rest), "")
            return name, words.split(",")[0] if is_wordnet_id(name) else words  # WordNet lists synonyms
    return None


def read_class_words(path: Path, classes: Sequence[str]) -> dict[str, str]:
    """Reads a CSV or text file with a class and its words on each line. Titles and other classes are passed over."""
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{Flag('class_names')}: {path} is no file of at most 64 MiB. Name a CSV or text file.")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise DataError(f"{Flag('class_names')}: {path} is not UTF-8 text. Save it as UTF-8.") from None
    known = {folded(tidied(name)): name for name in classes}
    found: dict[str, str] = {}
    for name, words in filter(None, (_entry(line.strip(), known) for line in lines)):
        if tidied(words) and found.setdefault(name, tidied(words)) != tidied(words):
            raise DataError(f"{path} calls {name} both {found[name]!r} and {tidied(words)!r}. Keep one.")
    if not found:
        raise DataError(
            f"{Flag('class_names')}: no line of {path} has one of the classes, such as {classes[0]}, and then its "
            "words."
        )
    return found


def texts_of(classes: Sequence[str], given: Mapping[str, str], prompt: str) -> list[str]:
    """Writes each class's sentence. A class that is not among the `given` words goes by its own name."""
    words = [given.get(name) or as_words(name) for name in classes]
    if nameless := [name for name, its in zip(classes, words, strict=True) if name not in given and _says_nothing(its)]:
        raise UserError(
            f"These classes have only numbers or WordNet ids: {some_of(nameless)}. Give {Flag('class_names')} a CSV "
            "or text file with each class and its words."
        )
    return [prompt.replace("{}", its) for its in words]
