"""Methods side by side on the same tasks, as tables and a plot."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metashot.evaluation.results import Result, difference_over_seeds, marks, per_task, seed_deviation
from metashot.experiments.comparison import source_of
from metashot.experiments.formats import Bold, Grid, as_latex, as_markdown
from metashot.utils.outputs import IsOurs, OutputFile, PathLike, holds
from metashot.utils.statistics import mean_and_ci95
from metashot.utils.text import cell, plain

_MARK = b"Made by metashot."
_KINDS = {False: "Inductive", True: "Transductive"}


@dataclass(frozen=True)
class Leaderboard:
    results: Mapping[tuple[str, str], Sequence[Result]]  # by row and column: one for each seed
    notes: Sequence[str] = field(default_factory=list)

    def _is_among_the_best(self, seeds: Sequence[Result], column: str) -> bool:
        """Of the rows of its kind that had the very same tasks."""

        def kind(result: Result) -> tuple[bool, str]:
            return result["transductive"], source_of(result, result["split"])

        rivals = [
            other for (_, its), other in self.results.items() if its == column and kind(other[0]) == kind(seeds[0])
        ]
        lead, ci95 = difference_over_seeds(max(rivals, key=lambda other: per_task(other).mean()), seeds)
        return lead <= ci95

    def cells(self) -> list[dict[str, Any]]:
        return [
            {"method": row, "column": column, "transductive": seeds[0]["transductive"]}
            | dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task(seeds)), strict=True))
            | {"seeds": len(seeds), "seed_sd": seed_deviation(seeds), "best": self._is_among_the_best(seeds, column)}
            | {"auroc": sum(one["auroc"] for one in seeds) / len(seeds) if "auroc" in seeds[0] else None}
            | {"tasks": seeds[0]["tasks"], "marks": marks(seeds)}
            for (row, column), seeds in self.results.items()
        ]

    def laid_out(self) -> tuple[str, list[Grid], list[str]]:
        cells, grids = self.cells(), []
        columns = list(dict.fromkeys(one["column"] for one in cells))
        for transductive, title in _KINDS.items():
            rows: dict[str, dict[str, Any]] = {}
            for one in cells:
                if one["transductive"] == transductive:
                    rows.setdefault(one["method"], {})[one["column"]] = one
            lines = []
            for name, row in rows.items():
                marked = ", ".join(dict.fromkeys(mark for one in row.values() for mark in one["marks"]))
                lines.append(
                    [f"{name} ({marked})" if marked else name, *(_figure(row.get(column)) for column in columns)]
                )
            grids += [Grid(title, ["method", *columns], lines)] if lines else []
        results = [result for seeds in self.results.values() for result in seeds]
        notes = [
            "Each figure is a mean over tasks, with its 95% interval. Bold, or a star, marks the best of a column and "
            "all that a paired test cannot tell from it, among rows of the same kind.",
            *dict.fromkeys(
                "{tasks:,} {way}-way tasks from {split} classes, {query} queries a class; ".format(**one)
                + f"scored on {one.get('hardware', 'unknown hardware')}."
                for one in results
            ),
        ]
        for column in columns:
            sources = {
                source_of(seeds[0], seeds[0]["split"]) for (_, its), seeds in self.results.items() if its == column
            }
            if len(sources) > 1:
                notes.append(
                    f"{column}: not all rows are known to have the same images, so only those that do are paired."
                )
        return "Accuracy, in percent", grids, [*notes, *self.notes, _MARK.decode()]

    def as_csv(self) -> str:
        text, cells = io.StringIO(), self.cells()
        writer = csv.writer(text)
        writer.writerow(cells[0])
        for one in cells:
            values = (one | {"marks": "; ".join(one["marks"])}).values()
            writer.writerow(
                cell(x) if isinstance(x, str) else round(x, 4) if isinstance(x, float) else x for x in values
            )
        return text.getvalue()

    def as_png(self) -> bytes:
        from matplotlib.figure import Figure

        cells = sorted(self.cells(), key=lambda one: one["transductive"])
        rows, columns = (list(dict.fromkeys(one[key] for one in cells)) for key in ("method", "column"))
        width = 0.075 * max(map(len, rows)) + 2.4 * max(len(columns), 2)
        figure = Figure((width, 1.7 + 0.26 * len(rows)), layout="constrained")
        panels = dict(zip(columns, figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], strict=True))
        drawn = {}
        for one in cells:
            colour, shape = ("#d55e00", "s") if one["transductive"] else ("#0072b2", "o")
            style = {
                "color": colour,
                "marker": shape,
                "markerfacecolor": colour if one["best"] else "white",
                "linestyle": "",
            }
            place = one["accuracy"], rows.index(one["method"])
            label = _KINDS[one["transductive"]] + (", among the best" if one["best"] else "")
            drawn[label] = panels[one["column"]].errorbar(*place, xerr=one["ci95"], markersize=5, **style)
        for column, axes in panels.items():
            axes.set_title(plain(column).replace(", ", ",\n", 1), fontsize=9, parse_math=False)
            axes.set_yticks(range(len(rows)), map(plain, rows), fontsize=9, parse_math=False)
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.grid(alpha=0.3)
        marked = ", ".join(dict.fromkeys(mark for one in cells for mark in one["marks"]))
        figure.suptitle(
            "Accuracy (%), with its 95% interval" + (f"\nSome rows: {marked}" if marked else ""), fontsize=10
        )
        kinds = sorted(drawn)
        figure.legend([drawn[kind] for kind in kinds], kinds, loc="outside lower center", ncols=2, fontsize=8)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=100, metadata={"Software": "metashot"})
        return picture.getvalue()


def _figure(one: Mapping[str, Any] | None) -> str:
    if one is None:
        return "n/a"
    text = "{accuracy:.2f} ± {ci95:.2f}".format(**one)
    text += "; sd {seed_sd:.2f} over {seeds} seeds".format(**one) if one["seeds"] > 1 else ""
    text += "" if one["auroc"] is None else f"; AUROC {one['auroc']:.1f}"
    return Bold(text) if one["best"] else text


class TableFiles:
    """`STEM.md`, `.tex`, `.csv` and `.png`. Making it checks them."""

    def __init__(
        self, stem: PathLike, flag: str, inputs: Iterable[PathLike | None] = (), is_ours: IsOurs | None = None
    ) -> None:
        known = {
            "md": holds(b"### ", _MARK),
            "tex": holds(b"\\begin{table*}", _MARK),
            "csv": holds(b"\xef\xbb\xbfmethod,column,transductive,"),
            "png": holds(b"\x89PNG", b"Software\0metashot"),
        }
        listed = list(inputs)
        self._files = {kind: OutputFile(f"{stem}.{kind}", flag, is_ours or known[kind], listed) for kind in known}

    def write(self, board: Leaderboard) -> None:
        self.write_parts(board.laid_out(), board.as_csv(), board.as_png())

    def write_parts(self, layout: tuple[str, list[Grid], list[str]], table: str, picture: bytes | None) -> None:
        self._files["md"].write(f"{as_markdown(*layout)}\n".encode())
        self._files["tex"].write(f"{as_latex(*layout)}\n".encode())
        self._files["csv"].write(table.encode("utf-8-sig"))
        if picture:
            self._files["png"].write(picture)
