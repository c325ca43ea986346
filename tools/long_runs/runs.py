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
    shuffles: list[str] = field(default_factory=list)  # AWGIM's, each of which is scored too
    stops: list[int] = field(default_factory=list)  # the steps at which it is scored on the way

    @property
    def name(self) -> str:
        return f"{self.preset}-seed{self.seed}" if self.seed else self.preset

    @property
    def script(self) -> str:
        return "pretrain_representation.py" if self.is_pretraining else "train.py"

    def config(self, checkout: Path) -> str:
        return str(checkout / "results" / "trials" / f"{self.preset}.toml") if self.is_trial else self.preset

    def _scorings_on(self, split: str, folder: Path, stem: str) -> dict[Path, list[str]]:
        by_suffix = {"": [], **{f"-{how}": [f"--shuffle={how}"] for how in self.shuffles}}
        if self.is_pretraining:
            centroid = ["--method=centroid", "--dataset=mini"]
            by_suffix = {"": [*centroid, "--shot=1"], "-5shot": [*centroid, "--shot=5"]}
        return {
            folder / f"{stem}{suffix}.json": [*flags, f"--split={split}", f"--tasks={self.tasks}"]
            for suffix, flags in by_suffix.items()
        }

    def scorings(self, results: Path) -> dict[Path, list[str]]:
        """Returns each of its result files, with the flags by which `evaluate.py` makes it."""
        folder = results / ("trials" if self.is_trial else "papers")
        scorings: dict[Path, list[str]] = {}
        for split in self.splits:
            stem = self.name if split == self.splits[0] else f"{self.name}-{split}"
            scorings |= self._scorings_on(split, folder, stem)
        return scorings

    def scorings_at(self, stop: int, results: Path) -> dict[Path, list[str]]:
        """Returns the same for one of its stops, which never sees the test classes."""
        return self._scorings_on("val", results / "trials", f"{self.name}-step{stop}")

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
