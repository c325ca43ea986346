"""The one training loop."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from metashot import environment
from metashot.errors import Interrupted, UserError
from metashot.training.board import Board
from metashot.training.checkpoint import Checkpoint, Progress, Run
from metashot.training.console import ProgressDisplay, say
from metashot.training.job import Job
from metashot.training.run_folder import RunFolder
from metashot.training.signals import deferred_signals


class Trainer:
    def __init__(
        self, run: Run, job: Job, folder: RunFolder, attachments: Mapping[str, Callable[[Path], None]]
    ) -> None:
        """`attachments` write, by name, the further files that the run folder needs to stand alone."""
        self.run, self.settings, self.job, self.folder = run, run.settings, job, folder
        self.progress = Progress()
        self._attachments = attachments
        self._unlogged: list[dict[str, float]] = []

    def train(self) -> None:
        with self.folder.locked():
            self._resume()
            with closing(Board(self.folder.tensorboard, self.run)) as board, deferred_signals() as signals:
                try:
                    self._loop(board, signals)
                except FloatingPointError as error:
                    raise UserError(
                        f"Training diverged at step {self.progress.step}: {error}. The last good checkpoint, "
                        f"of step {self._saved_step}, is intact in {self.folder.path}. "
                        "Start a run with a lower rate, by --set=learning_rate=…"
                    ) from None
                except tf.errors.ResourceExhaustedError:
                    raise UserError(f"Out of memory. Lower {self.job.memory_settings}.") from None
        if signals:
            raise Interrupted(signals[0], f"Stopped and saved at step {self.progress.step}. The same command resumes.")
        best = self.progress.best if self.job.selects_best else None
        chosen = f" Best on validation: {best['accuracy']:.2f}% at step {best['step']}." if best else ""
        say(f"Trained {self.progress.step} steps in {self.progress.seconds:.0f} s.{chosen}")

    def _resume(self) -> None:
        checkpoint = self.folder.begin(self.run)
        if checkpoint:
            self.progress = checkpoint.progress
            for group, variables in self.job.state.items():
                checkpoint.restore(group, variables)
        self._saved_step, self._saved_time = self.progress.step, time.monotonic()
        here = environment.describe()
        if here not in self.progress.environments:
            self.progress.environments.append(here)
        parameters = self.job.model.count_params()
        say(f"{self.run.preset}: {parameters:,} parameters, on {self.settings.dataset}; {here['hardware']}")
        for caveat in self.run.data["caveats"]:
            say(f"Note: {caveat}")
        say(f"{f'Resuming at step {self.progress.step}' if checkpoint else 'Starting'} in {self.folder.path}")
        for name, write in self._attachments.items():
            if not checkpoint or not (self.folder.path / name).exists():
                write(self.folder.path / name)
        if not checkpoint:
            self._save(self.folder.latest)

    def _loop(self, board: Board, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        self._validate_if_due(board, signals)  # a signal may have cut the last one short
        with closing(ProgressDisplay(progress.step, settings.steps)) as display:
            batches = iter(self.job.batches(progress.step))
            while progress.step < settings.steps and not signals:
                started = time.monotonic()
                metrics = self._take_step(next(batches))
                self._unlogged.append({**metrics, "seconds": time.monotonic() - started})
                if progress.step % settings.log_every == 0 or progress.step == settings.steps:
                    self._log(board)
                status = f"loss {metrics['loss/total']:.3f}, accuracy {metrics[self.job.accuracy_tag]:.1f}%"
                display.advance(progress.step, status)
                self._validate_if_due(board, signals)
                if time.monotonic() - self._saved_time >= settings.checkpoint_seconds:
                    self._save(self.folder.latest)
        if progress.step != self._saved_step:
            self._save(self.folder.latest)

    def _take_step(self, batch: Any) -> dict[str, float]:
        metrics = {tag: float(value) for tag, value in self.job.take_step(batch).items()}
        self.progress.step += 1
        for tag, value in metrics.items():
            if not np.isfinite(value):
                raise FloatingPointError(f"{tag} is {'NaN' if np.isnan(value) else 'infinite'}")
        return metrics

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
        scores = self.job.validate(board, progress.step, lambda: bool(signals))
        if scores is None:
            return
        progress.validations.append({"step": progress.step, **scores})
        accuracy, ci95 = scores.pop("accuracy"), scores.pop("ci95")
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
        now = time.monotonic()
        self.progress.seconds += now - self._saved_time
        Checkpoint(path, self.run, self.progress, arrays).save()
        self._saved_step, self._saved_time = self.progress.step, now
