"""Methods side by side on the same tasks, as tables and a plot."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metashot.data.caveats import Kind
from metashot.evaluation.caveats import caveat_texts, marks
from metashot.evaluation.result import Result
from metashot.evaluation.seeds import difference_over_seeds, per_task, seed_deviation
from metashot.experiments.formats import Bold, Grid, Layout, Marked
from metashot.experiments.same_tasks import source_of, tasks_of
from metashot.utils.statistics import mean_and_ci95
from metashot.utils.text import plain

_KINDS = {False: "Inductive", True: "Transductive"}


def _conditions(result: Result) -> list[object]:
    """Lists what two rows must share for one to be called the better."""
    data, kinds = result.data, {caveat.kind for caveat in result.caveats}
    given = data["backbone"].get("digest") if "backbone" in data else [data["origin"], data["row_shape"]]
    protocol = [result.transductive, result.shuffle, "val" in result.trained_on, Kind.LEAK in kinds]
    return [source_of(result, result.split), tasks_of(result), given, protocol]


@dataclass(frozen=True)
class Leaderboard:
    results: Mapping[tuple[str, str], Sequence[Result]]  # by row and column: one for each seed
    notes: Sequence[str] = field(default_factory=list)
    references: Mapping[str, str] = field(default_factory=dict)  # for a row, the one that is subtracted from it

    def difference(self, row: str, column: str) -> dict[str, float]:
        """Gives a cell's `difference` from its reference, and `difference_ci95`; or nothing, if they do not pair."""
        ours = self.results[row, column]
        theirs = self.results.get((self.references.get(row, ""), column))
        if not theirs or theirs is ours or source_of(ours[0], ours[0].split) != source_of(theirs[0], theirs[0].split):
            return {}
        found = difference_over_seeds(ours, theirs)
        return {"difference": found.value, "difference_ci95": found.ci95}

    def _is_among_the_best(self, seeds: Sequence[Result], column: str) -> bool:
        """Says whether a row is among the best of two or more with the very same tasks, protocol and input."""
        in_column = [other for (_, its), other in self.results.items() if its == column]
        rivals = [other for other in in_column if _conditions(other[0]) == _conditions(seeds[0])]
        lead, ci95 = difference_over_seeds(max(rivals, key=lambda other: per_task(other).mean()), seeds)
        return len(rivals) > 1 and lead <= ci95

    def cells(self) -> list[dict[str, Any]]:
        return [
            {"method": row, "column": column, "transductive": seeds[0].transductive}
            | dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task(seeds)), strict=True))
            | {"seeds": len(seeds), "seed_sd": seed_deviation(seeds), "best": self._is_among_the_best(seeds, column)}
            | {"auroc": sum(one.auroc or 0 for one in seeds) / len(seeds) if seeds[0].outliers else None}
            | {"tasks": seeds[0].tasks, "marks": marks(seeds), "caveats": caveat_texts(seeds)}
            | (
                dict.fromkeys(("difference", "difference_ci95")) | self.difference(row, column)
                if self.references
                else {}
            )
            for (row, column), seeds in self.results.items()
        ]

    def _caveats(self) -> list[str]:
        """Words the caveats.

        A sentence that holds for all of a column's rows, or for all of a row's columns, is said of that once.
        """
        cells_of: dict[str, set[tuple[str, str]]] = {}
        for cell, seeds in self.results.items():
            for text in caveat_texts(seeds):
                cells_of.setdefault(text, set()).add(cell)
        return [f"{self._in_words(cells)}: {text}." for text, cells in cells_of.items()]

    def _rows_in_words(self, rows: Sequence[str]) -> str:
        """Names rows by their backbones or methods, if they are all the rows that have those, and that is shorter."""
        results = {row: seeds[0] for (row, _), seeds in self.results.items()}
        backbones = {row: result.data.get("backbone", {}).get("name") for row, result in results.items()}
        methods = {row: result.method for row, result in results.items()}
        for words, name_of in (("The rows on", backbones), ("The rows of", methods)):
            names = list(dict.fromkeys(name_of[row] for row in rows))
            if all(names) and len(names) < len(rows) and set(rows) == {row for row in results if name_of[row] in names}:
                return f"{words} {', '.join(names)}"
        return "; ".join(rows)

    def _in_words(self, cells: set[tuple[str, str]]) -> str:
        if len(cells) == len(self.results):
            return "All cells"
        rows, columns = (list(dict.fromkeys(cell[part] for cell in self.results if cell in cells)) for part in (0, 1))
        if cells == {cell for cell in self.results if cell[1] in columns}:
            return "; ".join(columns)
        if cells == {cell for cell in self.results if cell[0] in rows}:
            return self._rows_in_words(rows)
        if cells == {cell for cell in self.results if cell[0] in rows and cell[1] in columns}:
            return f"{self._rows_in_words(rows)} (on {'; '.join(columns)})"
        return "; ".join(f"{row} (on {column})" for row, column in self.results if (row, column) in cells)

    def _grid(self, title: str, cells: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> Grid:
        rows: dict[str, dict[str, Any]] = {}
        for one in cells:
            rows.setdefault(one["method"], {})[one["column"]] = one
        header = ["method"]
        lines: list[list[str]] = [[Marked(name, _marks_of(row.values()))] for name, row in rows.items()]
        for column in columns:
            header += [column, "difference"] if self.references else [column]
            for line, row in zip(lines, rows.values(), strict=True):
                line += [_figure(row.get(column)), *([_difference(row.get(column))] if self.references else [])]
        return Grid(title, header, lines)

    def _method(self) -> str:
        """Says how to read the table."""
        counts = sorted({len(seeds) for seeds in self.results.values()} - {1})
        said = "Each accuracy is a mean over tasks, with its 95% interval."
        if counts:
            said += (
                f" With sd, it is also a mean over {' or '.join(map(str, counts))} seeds, of that standard deviation."
            )
        if self.references:
            names = " or ".join(dict.fromkeys(self.references.values()))
            said += f" A difference is from {names}, paired over tasks; its interval includes any seeds."
        return (
            f"{said} The best of a column is highlighted, with all that a paired test cannot tell from it, among rows "
            "of the same protocol and input."
        )

    def laid_out(self) -> Layout:
        cells = self.cells()
        columns = list(dict.fromkeys(one["column"] for one in cells))
        by_kind = {title: [one for one in cells if one["transductive"] == kind] for kind, title in _KINDS.items()}
        grids = [self._grid(title, its, columns) for title, its in by_kind.items() if its]
        results = [result for seeds in self.results.values() for result in seeds]
        notes = [
            self._method(),
            *dict.fromkeys(f"{_tasks_in_words(one)}; scored on {one.hardware}." for one in results),
        ]
        for column in columns:
            sources = {source_of(seeds[0], seeds[0].split) for (_, its), seeds in self.results.items() if its == column}
            if len(sources) > 1:
                notes.append(
                    f"{column}: not all rows are known to have the same images, so only those that do are paired."
                )
        return "Accuracy, in percent", grids, [*notes, *self._caveats(), *self.notes]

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


def _tasks_in_words(result: Result) -> str:
    if result.all_way:
        return f"{result.tasks:,} draws of all classes, each scored on the whole {result.split} part"
    if result.sampler or result.episodes:
        return f"{result.tasks:,} tasks from {result.split} classes, {result.shape_in_words}"
    return "{tasks:,} {way}-way tasks from {split} classes, {query} queries a class".format(**vars(result))


def _figure(one: Mapping[str, Any] | None) -> str:
    if one is None:
        return "n/a"
    text = "{accuracy:.2f} ± {ci95:.2f}".format(**one)
    text += " (sd {seed_sd:.2f})".format(**one) if one["seeds"] > 1 else ""
    text += "" if one["auroc"] is None else f"; AUROC {one['auroc']:.1f}"
    return Bold(text) if one["best"] else text


def _marks_of(cells: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(mark for one in cells for mark in one["marks"]))


def _difference(one: Mapping[str, Any] | None) -> str:
    return "{difference:+.2f} ± {difference_ci95:.2f}".format(**one) if one and one["difference"] is not None else ""
