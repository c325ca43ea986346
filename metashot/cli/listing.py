"""The presets as `--list` shows them: grouped by paper, with the variants of a preset on one line."""

import re
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from tabulate import tabulate

from metashot.presets.catalogue import BUILT_IN
from metashot.presets.settings import RunSettings
from metashot.utils.errors import UserError, did_you_mean

_HEADER = ["preset", "what it is for", "it stands on", "on one core"]
_NOTATION = "{a,b} is either, and [a] may be left out. `--list WORD` spells out the names with WORD, and `--all` all."
_AS_REGEX = str.maketrans({"{": "(?:", ",": "|", "}": ")", "[": "(?:", "]": ")?", "*": ".*"})


class Line(NamedTuple):
    pattern: str
    purpose: str
    stands_on: str
    time: str


class Group(NamedTuple):
    title: str
    lines: list[Line]
    methods: Sequence[str] = ()

    def names_of(self, line: Line, presets: Mapping[str, RunSettings]) -> list[str]:
        pattern = line.pattern.replace("NAME", f"{{{','.join(self.methods)}}}").translate(_AS_REGEX)
        return [name for name in presets if name in BUILT_IN and re.fullmatch(pattern, name)]


def groups() -> list[Group]:
    stated = tomllib.loads((files(__package__) / "listing.toml").read_text("utf-8"))["group"]
    return [Group(one["title"], [Line(*line) for line in one["lines"]], one.get("methods", ())) for one in stated]


def _unlisted_row(name: str, settings: RunSettings) -> list[str]:
    budget = f"{settings.steps:,} steps of {settings.batch_size}"
    return [name, f"{settings.summary}, {budget}", settings.dataset, ""]


def listing(presets: Mapping[str, RunSettings], word: str = "", everything: bool = False) -> str:
    """Lays the presets out. With a `word`, or `everything`, each name that has the word gets a line of its own."""
    spells_out = bool(word) or everything
    left = {name: settings for name, settings in presets.items() if word.lower() in name.lower()}
    if not left:
        raise UserError(f"No preset's name contains {word!r}.{did_you_mean(word, presets)}")
    sections: dict[str, list[list[str]]] = {}
    for group in groups():
        title = group.title
        if group.methods and not spells_out:
            title += f", where NAME is one of {', '.join(group.methods)}"
        for line in group.lines:
            names = group.names_of(line, left)
            shown = names if spells_out or not names else [line.pattern]
            sections.setdefault(title, []).extend([name, *line[1:]] for name in shown)
            left = {name: settings for name, settings in left.items() if name not in names}
    if spells_out:
        sections["Further recipes of ours"] = [_unlisted_row(*pair) for pair in left.items() if pair[0] in BUILT_IN]
    sections["Yours"] = [_unlisted_row(*pair) for pair in left.items() if pair[0] not in BUILT_IN]
    # One table for all, so that the columns line up.
    rows = [row for section in sections.values() for row in section]
    header, *laid_out = tabulate(rows, _HEADER, "plain", disable_numparse=True).splitlines()
    remaining = iter(laid_out)
    lines = [f"  {header}"]
    for title, section in sections.items():
        if section:
            lines += ["", textwrap.fill(title, 116), *(f"  {next(remaining)}" for _ in section)]
    return "\n".join(lines if spells_out else [*lines, "", _NOTATION])
