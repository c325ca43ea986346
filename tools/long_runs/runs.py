"""The runs of `runs.toml`, and where the files of each one lie."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

LISTED = Path(__file__).with_name("runs.toml")


@dataclass(frozen=True)
class LongRun:
    preset: str
    seed: int
    splits: list[str]  # to score on; the first gives the run's figure
    tasks: int
    after: list[str]  # the runs that must have finished first

    @property
    def name(self) -> str:
        return f"{self.preset}-seed{self.seed}" if self.seed else self.preset

    def result(self, results: Path, split: str) -> Path:
        suffix = "" if split == self.splits[0] else f"-{split}"
        return results / f"{self.name}{suffix}.json"

    def is_finished(self, results: Path) -> bool:
        return all(self.result(results, split).exists() for split in self.splits)

    def needs_its_weights(self, runs: "Sequence[LongRun]", results: Path) -> bool:
        """Until it has finished, and so have the runs that start from it."""
        return not all(run.is_finished(results) for run in runs if run == self or self.name in run.after)

    def stage(self, results: Path) -> Path:
        return results / "unfinished" / f"{self.name}.npz"


def read_runs(path: Path = LISTED) -> list[LongRun]:
    """In the order in which they are to run."""
    runs = []
    for listed in tomllib.loads(path.read_text("utf-8"))["run"]:
        for seed in range(listed.get("seeds", 1)):
            runs.append(LongRun(listed["preset"], seed, listed["splits"], listed["tasks"], listed.get("after", [])))
    return runs
