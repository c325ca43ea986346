"""What reproducing one table or figure found, and its file."""

from dataclasses import dataclass, field
from typing import Any

from metashot.evaluation.papers import Cell, Experiment
from metashot.evaluation.result import Result

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Finding:
    results: list[Result] = field(default_factory=list)  # one for each seed
    analysis: dict[str, Any] | None = None  # of the first seed's run
    problem: str | None = None  # why there is nothing


@dataclass(frozen=True)
class Outcome:
    experiment: Experiment
    findings: dict[str, Finding]  # by `Cell.key`

    def of(self, cell: Cell) -> Finding:
        return self.findings.get(cell.key, Finding())

    def found(self) -> list[tuple[Cell, Finding]]:
        cells = ((cell, self.of(cell)) for cell in self.experiment.cells())
        return [(cell, finding) for cell, finding in cells if finding.results or finding.analysis]

    def to_json(self) -> dict[str, Any]:
        """Leaves out the problems, which are of one machine's folders."""
        findings = {
            cell.key: {"results": [result.to_json() for result in found.results], "analysis": found.analysis}
            for cell, found in self.found()
        }
        return {"format_version": FORMAT_VERSION, "experiment": self.experiment.name, "findings": findings}
