"""Titled grids of text, with notes: for a terminal, in Markdown and in LaTeX.

tabulate lays out only the first. Its Markdown pads every cell, so that one new figure changes every line of a page,
and its LaTeX escapes the commands that make a cell bold.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from metashot.utils.text import one_line, plain

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "α": r"$\alpha$"},
    **{f"λ{number}": rf"$\lambda_{number}$" for number in (1, 2, 3)},
}


class Bold(str):
    """A cell to stand out."""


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
    """Paths and backbones' names come from users."""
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
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped


def as_latex(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """It needs no package."""
    lines = [r"\begin{table*}", r"\centering\footnotesize", rf"\caption{{{_latex_text(title)}}}"]
    for grid in grids:
        header, *rows = ([*map(_latex_text, row)] for row in ([grid.title, *grid.header[1:]], *grid.rows))
        lines += [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline", " & ".join(header) + r" \\ \hline"]
        lines += [*(" & ".join(row) + r" \\" for row in rows), r"\hline", r"\end{tabular}\par\medskip"]
    return "\n".join([*lines, *(_latex_text(note) + r"\par" for note in notes), r"\end{table*}"])
