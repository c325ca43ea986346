"""The one meta-training loop."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import tensorflow as tf

from metashot import environment
from metashot.configs.settings import Settings
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import Dataset
from metashot.data.sampling import TaskShape
from metashot.errors import Interrupted, UserError
from metashot.evaluation.evaluator import Evaluator
from metashot.evaluation.statistics import mean_and_ci95
from metashot.learners.registry import build_learner
from metashot.training.board import Board
from metashot.training.checkpoint import Checkpoint, Progress, Run
from metashot.training.console import ProgressDisplay, say
from metashot.training.run_folder import RunFolder
from metashot.training.signals import deferred_signals
from metashot.training.step import TrainingStep

# The same for every run, and `evaluate.py`'s default, so that runs are validated on the same tasks.
VALIDATION_SEED = 0
_TASKS_SHOWN = 8


def training_episodes(settings: Settings, dataset: Dataset) -> EpisodeSource:
    pools = [dataset.splits[split] for split in settings.trained_on]
    return EpisodeSource(pools, TaskShape(*settings.training_shape), settings.seed, "train", settings.task_pool)


def train_run(preset: str, settings: Settings, dataset: Dataset, data_dir: Path, workdir: Path) -> None:
    Trainer(Run(preset, settings, dataset.provenance(), str(data_dir)), dataset, RunFolder(workdir)).train()


class Trainer:
    def __init__(self, run: Run, dataset: Dataset, folder: RunFolder) -> None:
        self.run, self.settings, self.folder = run, run.settings, folder
        self.episodes = training_episodes(self.settings, dataset)
        shape = TaskShape(self.settings.way, self.settings.shot, self.settings.query)
        validation = EpisodeSource([dataset.splits["val"]], shape, VALIDATION_SEED, "val")
        self.learner = build_learner(self.settings, dataset.row_shape)
        self.step = TrainingStep(self.learner, self.settings)
        self.validator = Evaluator(self.learner, validation, self.settings.validation_tasks)
        self._shown = validation.batches(_TASKS_SHOWN, 1)
        self._inspect = tf.function(self.learner.inspect, autograph=False)
        self.progress = Progress()
        self._state = {"weights": self.learner.variables, "optimizer": self.step.optimizer.variables}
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
                    raise UserError("Out of memory. Lower tasks_per_group, batch_size, way, shot or query.") from None
        if signals:
            raise Interrupted(signals[0], f"Stopped and saved at step {self.progress.step}. The same command resumes.")
        best = None if self.settings.train_on_val else self.progress.best
        chosen = f" Best on validation: {best['accuracy']:.2f}% at step {best['step']}." if best else ""
        say(f"Trained {self.progress.step} steps in {self.progress.seconds:.0f} s.{chosen}")

    def _resume(self) -> None:
        checkpoint = self.folder.begin(self.run)
        if checkpoint:
            self.progress = checkpoint.progress
            for group, variables in self._state.items():
                checkpoint.restore(group, variables)
        self._saved_step, self._saved_time = self.progress.step, time.monotonic()
        here = environment.describe()
        if here not in self.progress.environments:
            self.progress.environments.append(here)
        parameters = self.learner.model.count_params()
        say(f"{self.run.preset}: {parameters:,} parameters, on {self.settings.dataset}; {here['hardware']}")
        for caveat in self.run.data["caveats"]:
            say(f"Note: {caveat}")
        say(f"{f'Resuming at step {self.progress.step}' if checkpoint else 'Starting'} in {self.folder.path}")
        if not checkpoint:
            self._save(self.folder.latest)

    def _loop(self, board: Board, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        self._validate_if_due(board, signals)  # a signal may have cut the last one short
        with closing(ProgressDisplay(progress.step, settings.steps)) as display:
            batches = iter(self.episodes.batches(settings.batch_size, settings.steps, first=progress.step))
            while progress.step < settings.steps and not signals:
                started = time.monotonic()
                metrics = self._take_step(next(batches))
                self._unlogged.append({**metrics, "seconds": time.monotonic() - started})
                if progress.step % settings.log_every == 0 or progress.step == settings.steps:
                    self._log(board)
                status = f"loss {metrics['loss/total']:.3f}, accuracy {metrics['accuracy/query']:.1f}%"
                display.advance(progress.step, status)
                self._validate_if_due(board, signals)
                if time.monotonic() - self._saved_time >= settings.checkpoint_seconds:
                    self._save(self.folder.latest)
        if progress.step != self._saved_step:
            self._save(self.folder.latest)

    def _take_step(self, episodes: Episodes) -> dict[str, float]:
        metrics = {tag: float(value) for tag, value in self.step.run(episodes).items()}
        self.progress.step += 1
        for tag, value in metrics.items():
            if not np.isfinite(value):
                raise FloatingPointError(f"{tag} is {'NaN' if np.isnan(value) else 'infinite'}")
        return metrics

    def _log(self, board: Board) -> None:
        means = {tag: float(np.mean([metrics[tag] for metrics in self._unlogged])) for tag in self._unlogged[0]}
        means["speed/tasks_per_second"] = self.settings.batch_size / means.pop("seconds")
        board.scalars(self.progress.step, means)
        self._unlogged.clear()

    def _validate_if_due(self, board: Board, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        due = progress.step % settings.validate_every == 0 or progress.step == settings.steps
        if not due or progress.step == 0 or progress.is_validated:
            return
        per_task = []
        for score in self.validator:
            if signals:
                return
            per_task.append(score)
        accuracy, ci95 = mean_and_ci95(np.array(per_task))
        progress.validations.append({"step": progress.step, "accuracy": accuracy, "ci95": ci95})
        board.scalars(progress.step, {"accuracy/validation": accuracy})
        shown = self._shown.get_single_element()
        if inspection := self._inspect(shown):
            board.inspection(progress.step, shown, inspection)
        remark = " (on classes that it trains on)" if settings.train_on_val else ""
        # Best goes first: if the process dies between the two, resuming comes here again.
        if not settings.train_on_val and progress.best is progress.validations[-1]:
            self._save(self.folder.best)
            remark = ", the best so far"
        self._save(self.folder.latest)
        say(f"step {progress.step}: validation accuracy {accuracy:.2f} ± {ci95:.2f}%{remark}")

    def _save(self, path: Path) -> None:
        arrays = {
            f"{group}/{name}": np.asarray(variable.numpy())
            for group, variables in self._state.items()
            for name, variable in variables.items()
        }
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError("the weights are NaN or infinite")
        now = time.monotonic()
        self.progress.seconds += now - self._saved_time
        Checkpoint(path, self.run, self.progress, arrays).save()
        self._saved_step, self._saved_time = self.progress.step, now
