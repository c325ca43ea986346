"""Takes one run to its result, in stages. It imports nothing from the checkout, which may change meanwhile."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tools.long_runs import stages
from tools.long_runs.runs import LongRun

STAGE_SECONDS = 2 * 3600


def _git(*arguments: object) -> str:
    return subprocess.run(["git", *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _has_bfloat16() -> bool:
    """Says whether this Linux machine's CPU has instructions for it. Without them, float32 is far quicker."""
    return "bf16" in Path("/proc/cpuinfo").read_text()


@dataclass(frozen=True)
class Worker:
    checkout: Path
    scratch: Path  # for the run folders, and a copy of the checkout at each pinned commit

    @property
    def results(self) -> Path:
        return self.checkout / "results"

    def _copy_at(self, revision: str) -> Path:
        commit = _git("-C", self.checkout, "rev-parse", "--verify", f"{revision}^{{commit}}")
        copy = self.scratch / "code" / commit
        with FileLock(self.scratch / "code.lock"):
            if not copy.exists():
                _git("clone", "--quiet", "--no-checkout", self.checkout, copy)
            _git("-C", copy, "checkout", "--quiet", "--detach", commit)
        return copy

    def _resume(self, run: LongRun, latest: Path) -> Path:
        """Returns the code that is to train it: the commit that it began with."""

        def step(path: Path) -> int:
            return stages.read_record(path)["progress"]["step"] if path.exists() else -1

        if step(run.stage(self.results)) > step(latest):
            stages.unpack(run.stage(self.results), latest)
            latest.with_name("best.npz").unlink(missing_ok=True)  # it belongs to validations that no longer count
        if not latest.exists():
            return self._copy_at("HEAD")
        return self._copy_at(stages.read_record(latest)["progress"]["environments"][0]["commit"])

    def _train(self, run: LongRun, folder: Path, *flags: str) -> None:
        latest = folder / "checkpoints" / "latest.npz"
        code = self._resume(run, latest)
        command = [sys.executable, str(code / run.script), f"--config={run.config(code)}", f"--workdir={folder}"]
        command += [f"--seed={run.seed}", *flags, *([] if _has_bfloat16() else ["--set=precision=float32"])]
        with subprocess.Popen(command, cwd=self.scratch) as training:
            try:
                while training.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        training.wait(STAGE_SECONDS)
                    self._keep_stage(run, latest)
            except KeyboardInterrupt:
                training.terminate()  # it finishes its step, and saves
                training.wait()
                self._keep_stage(run, latest)
                raise
        if training.returncode:
            raise subprocess.CalledProcessError(training.returncode, command)

    def _keep_stage(self, run: LongRun, latest: Path) -> None:
        if latest.exists():
            stages.pack(latest, run.stage(self.results))

    def _restore(self, earlier: LongRun) -> None:
        """Makes an earlier run's folder.

        If it finished on another machine, its folder comes from its last stage, or else it trains anew.
        """
        with FileLock(self.scratch / f"{earlier.name}.lock"):
            self._train(earlier, self.scratch / "runs" / earlier.name)

    def _score(self, checkpoint: Path, scorings: dict[Path, list[str]]) -> None:
        evaluate = [sys.executable, str(self._copy_at("HEAD") / "evaluate.py"), f"--ckpt={checkpoint}"]
        for result, flags in scorings.items():
            if not result.exists():
                subprocess.run([*evaluate, *flags, f"--json={result}"], cwd=self.scratch, check=True)

    def finish(self, run: LongRun, runs: Sequence[LongRun]) -> None:
        for earlier in runs:
            if earlier.name in run.after:
                self._restore(earlier)
        folder = self.scratch / "runs" / run.name
        for stop in run.stops:
            scorings = run.scorings_at(stop, self.results)
            if not all(result.exists() for result in scorings):
                self._train(run, folder, f"--steps={stop}")
                self._score(folder / "checkpoints" / "latest.npz", scorings)
        self._train(run, folder)
        self._score(folder, run.scorings(self.results))
        for done in runs:
            if not done.needs_its_weights(runs, self.results):
                done.stage(self.results).unlink(missing_ok=True)
