"""The runs of `runs.toml`, and where the files of each one lie."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

LISTED = Path(__file__).with_name("runs.toml")


@dataclass(frozen=True)
class LongRun:
    preset: str
    seed: int
    splits: list[str]  # to score on; the first gives the run's figure
    tasks: int
    after: list[str] = field(default_factory=list)  # the runs that must have finished first
    is_pretraining: bool = False
    is_trial: bool = False  # whether `preset` names a file of settings in results/trials

    @property
    def name(self) -> str:
        return f"{self.preset}-seed{self.seed}" if self.seed else self.preset

    @property
    def script(self) -> str:
        return "pretrain_representation.py" if self.is_pretraining else "train.py"

    def config(self, checkout: Path) -> str:
        return str(checkout / "results" / "trials" / f"{self.preset}.toml") if self.is_trial else self.preset

    def scorings(self, results: Path) -> dict[Path, list[str]]:
        """Returns each of its result files, with the flags by which `evaluate.py` makes it."""
        by_shot: dict[str, list[str]] = {"": []}
        if self.is_pretraining:
            centroid = ["--method=centroid", "--dataset=mini"]
            by_shot = {"": [*centroid, "--shot=1"], "-5shot": [*centroid, "--shot=5"]}
        folder = results / ("trials" if self.is_trial else "papers")
        scorings = {}
        for split in self.splits:
            stem = self.name if split == self.splits[0] else f"{self.name}-{split}"
            for suffix, flags in by_shot.items():
                scorings[folder / f"{stem}{suffix}.json"] = [*flags, f"--split={split}", f"--tasks={self.tasks}"]
        return scorings

    def is_finished(self, results: Path) -> bool:
        return all(result.exists() for result in self.scorings(results))

    def needs_its_weights(self, runs: "Sequence[LongRun]", results: Path) -> bool:
        """Says whether it, or a run that starts from it, has yet to finish."""
        return not all(run.is_finished(results) for run in runs if run == self or self.name in run.after)

    def stage(self, results: Path) -> Path:
        return results / "unfinished" / f"{self.name}.npz"


def read_runs(path: Path = LISTED) -> list[LongRun]:
    """Reads the runs, in the order in which they are to run."""
    runs = []
    for listed in tomllib.loads(path.read_text("utf-8"))["run"]:
        seeds = listed.pop("seeds", 1)
        first = LongRun(seed=0, **listed)
        runs += [first, *(replace(first, seed=seed, splits=first.splits[:1]) for seed in range(1, seeds))]
    return runs
