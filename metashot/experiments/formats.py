"""Titled grids of text, with notes: for a terminal, in Markdown and in LaTeX.

tabulate lays out only the first. Its Markdown pads every cell, so that one new figure changes every line of a page,
and its LaTeX escapes the commands that make a cell bold.
"""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from metashot.evaluation.caveats import with_marks
from metashot.utils.text import one_line, plain

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "α": r"$\alpha$"},
    **{f"λ{number}": rf"$\lambda_{number}$" for number in (1, 2, 3)},
}


class Bold(str):
    """A cell to stand out."""


class Marked(str):
    """A cell with the marks of its caveats: in brackets after its text, or in LaTeX as footnote marks."""

    text: str
    marks: Sequence[str]

    def __new__(cls, text: str, marks: Sequence[str]) -> "Marked":
        cell = super().__new__(cls, with_marks(text, marks))
        cell.text = text
        cell.marks = marks
        return cell


class Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


Layout = tuple[str, list[Grid], list[str]]  # a title, grids and notes


def as_text(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    def starred(grid: Grid) -> list[list[str]]:
        return [[f"*{cell}" if isinstance(cell, Bold) else one_line(cell) for cell in row] for row in grid.rows]

    blocks = [
        f"{grid.title}\n{tabulate(starred(grid), grid.header, disable_numparse=True)}".lstrip("\n") for grid in grids
    ]
    return "\n\n".join([title, *blocks, "\n".join(f"- {note}" for note in notes)]).rstrip()


def markdown_text(text: str) -> str:
    """Escapes text, since paths and backbones' names come from users."""
    escaped = re.sub(r"[\\`*\[\]<>|]|(?<!\w)_", r"\\\g<0>", " ".join(plain(text).split()))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def as_markdown(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    blocks = [
        "\n".join(
            [
                line([grid.title or grid.header[0], *grid.header[1:]]),
                "|---" * len(grid.header) + "|",
                *map(line, grid.rows),
            ]
        )
        for grid in grids
    ]
    return "\n\n".join([f"### {title}", *blocks, "\n".join(f"- {markdown_text(note)}" for note in notes)]).rstrip()


def _latex_text(text: str) -> str:
    escaped = re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], one_line(text))
    escaped = re.sub(r"^-(?=\d)", "$-$", escaped)
    escaped = re.sub(r"^([\[*])", r"{\1}", escaped)  # after a row's end, these would be its options
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped


def as_latex(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """Lays out a table that needs no package."""
    cells = (cell for grid in grids for row in grid.rows for cell in row if isinstance(cell, Marked))
    letters = dict(
        zip(dict.fromkeys(mark for cell in cells for mark in cell.marks), string.ascii_lowercase, strict=False)
    )

    def written(cell: str) -> str:
        if not (isinstance(cell, Marked) and cell.marks):
            return _latex_text(cell)
        return rf"{_latex_text(cell.text)}\textsuperscript{{{','.join(sorted(map(letters.__getitem__, cell.marks)))}}}"

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(written, row)) + r" \\"

    lines = [r"\begin{table*}", r"\centering\footnotesize", rf"\caption{{{_latex_text(title)}}}", r"\medskip"]
    for grid in grids:
        columns = "l" + "c" * (len(grid.header) - 1)
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", line([grid.title, *grid.header[1:]]), r"\hline"]
        lines += [*map(line, grid.rows), r"\hline", r"\end{tabular}\par\medskip"]
    legend = " ".join(
        rf"\textsuperscript{{{letter}}}{_latex_text(mark.capitalize())}." for mark, letter in letters.items()
    )
    below = [*filter(None, [legend]), *map(_latex_text, notes)]
    return "\n".join([*lines, r"\raggedright\scriptsize", *(note + r"\par" for note in below), r"\end{table*}"])
