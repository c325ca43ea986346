"""The one training loop. Of several workers, only the chief validates, reports and writes."""

import json
import math
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from metashot.runs.checkpoint import Checkpoint, Progress, Run
from metashot.runs.folder import RunFolder
from metashot.training.board import Board
from metashot.training.forecast import Forecast
from metashot.training.job import TrainingJob
from metashot.utils.console import ProgressDisplay, say, waiting
from metashot.utils.errors import Diverged, Interrupted, UserError
from metashot.utils.flags import Flag
from metashot.utils.signals import deferred_signals
from metashot.utils.text import counted


class Trainer:
    def __init__(
        self, run: Run, job: TrainingJob, folder: RunFolder, attachments: Mapping[str, Callable[[Path], None]]
    ) -> None:
        """Prepares a run. `attachments` write, by name, the further files that the run folder needs to stand alone."""
        self.run, self.settings, self.job, self.folder = run, run.settings, job, folder
        self.progress = Progress()
        self._attachments = attachments
        self._unlogged: list[dict[str, float]] = []

    def train(self) -> None:
        try:
            signal_number = self._lead() if self.job.devices.is_chief else self._follow()
        except FloatingPointError as error:
            saved = f", of step {self._saved_step}," if self.job.devices.is_chief else ""
            rates = list(self.settings.inner_rates)
            if self.progress.step > 1 or not rates:  # the outer rate has had no effect on the first step
                rates.append("learning_rate")
            raise Diverged(
                f"Training diverged at step {self.progress.step}: {error}. The last good checkpoint{saved} "
                f"is intact in {self.folder.path}. Start a run with a lower {' or '.join(rates)}, by {Flag('set')}."
            ) from None
        if signal_number:
            raise Interrupted(
                signal_number, f"Stopped and saved at step {self.progress.step}. The same command resumes."
            )
        if self.job.devices.is_chief:
            best = self.progress.best if self.job.selects_best else None
            chosen = f" Best on validation: {best['accuracy']:.2f}% at step {best['step']}." if best else ""
            say(f"Trained {counted(self.progress.step, 'step')} in {self.progress.seconds:.0f} s.{chosen}")

    def _lead(self) -> int:
        """Returns the number of the signal that stopped any worker, or 0."""
        with self.folder.locked():
            checkpoint = self._restore()
            self._begin(checkpoint)
            with (
                closing(Board(self.folder.tensorboard, self.run, self.progress.step)) as board,
                deferred_signals() as signals,
            ):
                if checkpoint and self._has_other_validation_tasks(checkpoint.run):
                    self._validate_best_again(checkpoint)
                self._loop(board, signals)
                return self._signal_anywhere(signals)

    def _follow(self) -> int:
        self._restore()
        say(f"Worker {self.job.devices.worker}, at step {self.progress.step}; {self.job.devices}. The chief reports.")
        with deferred_signals() as signals:
            for _ in self._calls(signals):
                pass
            return self._signal_anywhere(signals)

    def _restore(self) -> Checkpoint | None:
        checkpoint = self.folder.starting_point(self.settings)
        if checkpoint:
            self.progress = checkpoint.progress
            for group, variables in self.job.state.items():
                checkpoint.restore(group, variables)
        else:
            self.progress.started_from = self.job.start_from_another_run(self.run)
        self._saved_step, self._saved_time = self.progress.step, time.monotonic()
        self._saved_processor_time = time.process_time()
        own = {
            f"{Flag('workdir')}, on a file system that all share": self.progress.step,
            f"{Flag('config')} and settings": asdict(self.settings),
            "data": self.run.data["splits"],
        }
        everyones = self.job.devices.gather([zlib.crc32(json.dumps(part).encode()) for part in own.values()])
        if differing := [name for name, digests in zip(own, everyones.T, strict=True) if len(set(digests)) > 1]:
            raise UserError(f"The workers are not on the same run. Give them all the same {'; '.join(differing)}.")
        return checkpoint

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        self.folder.record(self.run)
        here = self.job.devices.describe() | {"precision": self.settings.precision}
        if here not in self.progress.environments:
            self.progress.environments.append(here)
        parameters = sum(math.prod(variable.shape) for variable in self.job.trainable)
        where = f"{self.settings.dataset}; {self.job.devices}; {self.settings.precision}"
        say(f"{self.run.preset}: {parameters:,} parameters, on {where}")
        if how := self.run.data.get("class_split"):
            say(f"The split of the classes: {how}")
        for caveat in self.run.data["caveats"]:
            say(f"Note: {caveat}")
        say(f"{f'Resuming at step {self.progress.step}' if checkpoint else 'Starting'} in {self.folder.path}")
        for name, write in self._attachments.items():
            if not checkpoint or not (self.folder.path / name).exists():
                write(self.folder.path / name)
        if not checkpoint:
            self._save(self.folder.latest)

    def _has_other_validation_tasks(self, earlier: Run) -> bool:
        has_other_count = earlier.settings.validation_tasks != self.settings.validation_tasks
        return has_other_count or earlier.change_in(self.run.data, ["val"]) is not None

    def _validate_best_again(self, latest: Checkpoint) -> None:
        """Scores on other tasks cannot be compared, so the best checkpoint so far is scored on the new ones."""
        progress, weights = self.progress, self.job.state["weights"]
        progress.comparable_from = len(progress.validations)
        if self.folder.best.exists():
            best = Checkpoint.load(self.folder.best)
            best.restore("weights", weights)
            with waiting("Validating the best checkpoint on the new tasks"):
                # With no board, since a point at an earlier step would make TensorBoard drop the later ones.
                scores = self.job.validate(None, best.progress.step, lambda: False)
            latest.restore("weights", weights)
            assert scores
            progress.validations.append({"step": best.progress.step, **scores})
            replace(best, run=self.run).save()
            say(f"The best checkpoint so far scores {scores['accuracy']:.2f}% on the new validation tasks.")
        self._save(self.folder.latest)

    def _signal_anywhere(self, signals: list[int]) -> int:
        """Agrees on a signal.

        A signal reaches workers at different moments, or only one of them, but all must stop at one step.
        """
        return int(self.job.devices.gather([signals[0] if signals else 0]).max())

    def _calls(self, signals: list[int]) -> Iterator[list[dict[str, float]]]:
        """Trains to the last step or a signal. Yields the metrics of each call's steps, with their seconds."""
        first = self.progress.step
        calls = self.job.steps(first)
        while self.progress.step < self.settings.steps and not self._signal_anywhere(signals):
            started = time.monotonic()
            with waiting("Compiling the first step") if self.progress.step == first else nullcontext():
                taken = next(calls)
            for metrics in taken:
                self.progress.step += 1
                for tag, value in metrics.items():
                    if not np.isfinite(value):
                        raise FloatingPointError(f"{tag} is {'NaN' if np.isnan(value) else 'infinite'}")
            yield [{**metrics, "seconds": (time.monotonic() - started) / len(taken)} for metrics in taken]

    def _loop(self, board: Board, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        self._validate_if_due(board, signals)  # a signal may have cut the last one short
        forecast = Forecast(self.run, is_on_a_cpu=self.job.devices.kind == "cpu")
        with closing(ProgressDisplay(progress.step, settings.steps)) as display:
            for taken in self._calls(signals):
                forecast.hear(progress.step, [metrics["seconds"] for metrics in taken])
                self._unlogged += taken
                if progress.step % settings.log_every == 0 or progress.step == settings.steps:
                    self._log(board)
                status = f"loss {taken[-1]['loss/total']:.3f}, accuracy {taken[-1][self.job.accuracy_tag]:.1f}%"
                display.advance(progress.step, status)
                self._validate_if_due(board, signals)
                if time.monotonic() - self._saved_time >= settings.checkpoint_seconds:
                    self._save(self.folder.latest)
        if progress.step != self._saved_step:
            self._save(self.folder.latest)

    def _log(self, board: Board) -> None:
        means = {tag: float(np.mean([metrics[tag] for metrics in self._unlogged])) for tag in self._unlogged[0]}
        means[f"speed/{self.settings.unit}_per_second"] = self.settings.batch_size / means.pop("seconds")
        board.scalars(self.progress.step, means)
        self._unlogged.clear()

    def _validate_if_due(self, board: Board, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        due = progress.step % settings.validate_every == 0 or progress.step == settings.steps
        if not due or progress.step == 0 or progress.is_validated:
            return
        is_drawn = any(earlier["step"] == progress.step for earlier in progress.validations)  # on other tasks
        with waiting(f"Validating on {settings.validation_tasks:,} tasks"):
            scores = self.job.validate(None if is_drawn else board, progress.step, lambda: bool(signals))
        if scores is None:
            return
        progress.validations.append({"step": progress.step, **scores})
        accuracy, ci95 = scores.pop("accuracy"), scores.pop("ci95")
        if not is_drawn:
            board.scalars(progress.step, {"accuracy/validation": accuracy})
        line = f"step {progress.step}: validation accuracy {accuracy:.2f} ± {ci95:.2f}%{self.job.validation_remark}"
        # Best goes first: if the process dies between the two, resuming comes here again.
        if self.job.selects_best and progress.best is progress.validations[-1]:
            self._save(self.folder.best)
            line += ", the best so far"
        self._save(self.folder.latest)
        say("; ".join([line, *(f"{name} {value:.2f}%" for name, value in scores.items())]))

    def _save(self, path: Path) -> None:
        arrays = {
            f"{group}/{name}": np.asarray(variable.numpy())
            for group, variables in self.job.state.items()
            for name, variable in variables.items()
        }
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError("the weights are NaN or infinite")
        now, processor_time = time.monotonic(), time.process_time()
        self.progress.core_hours += (processor_time - self._saved_processor_time) / 3600
        self._saved_processor_time = processor_time
        self.progress.seconds += now - self._saved_time
        Checkpoint(path, self.run, self.progress, arrays).save()
        self._saved_step, self._saved_time = self.progress.step, now
