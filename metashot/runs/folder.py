"""A run folder: `run.json`, `checkpoints/{best,latest}.npz` and `tensorboard/`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import xxhash

from metashot.data.leaks import Seen
from metashot.presets.overrides import differences
from metashot.presets.settings import RunSettings, Settings
from metashot.runs.checkpoint import Checkpoint, Progress, Run
from metashot.utils.contents import refuse_other_contents
from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.files import PARTIAL
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, check_place, json_with
from metashot.utils.reuse import file_digest

BACKBONE_FILE = "backbone.npz"
READ_IN_TRAINING = ("train", "val")
SHIPPED, SHIPPED_FOLDER = "trained://", Path(__file__).parents[1] / "trained"
GIVEN = "as given"  # the selection of a model that is no run


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "checkpoints" / "best.npz"
        self.latest = path / "checkpoints" / "latest.npz"
        self.tensorboard = path / "tensorboard"

    def _record_file(self) -> OutputFile:
        return OutputFile(self.path / "run.json", Flag("workdir"), json_with("preset", "settings", "data_dir"))

    def check(self) -> None:
        """Checks that training here replaces nothing of anyone else's."""
        if self.path.is_file():
            raise UserError(f"{Flag('workdir')}: {self.path} is a file. Name a folder.")
        check_place(self.path, Flag("workdir"), for_tensorflow=True)
        record = self._record_file()
        OutputFile(self.path / BACKBONE_FILE, Flag("workdir"), lambda _: record.path.exists() or self.has_begun)
        OutputFile(self.path / ".lock", Flag("workdir"), lambda _: record.path.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder. The operating system drops this lock when its process dies, so it is never stale."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Stop it, or use another {Flag('workdir')}."
            ) from None
        except OSError as error:
            raise UserError(
                f"Could not write to {self.path}: {error.strerror}. Use another {Flag('workdir')}."
            ) from None
        try:
            for left_by_a_kill in self.latest.parent.glob(PARTIAL.format("*")):
                left_by_a_kill.unlink()
            yield
        finally:
            lock.release()

    @property
    def has_begun(self) -> bool:
        return self.latest.exists() or self.best.exists()

    def newest(self) -> Checkpoint | None:
        return next((Checkpoint.load(path) for path in (self.latest, self.best) if path.exists()), None)

    @property
    def step(self) -> int:
        """How far it has come; 0 if it has not begun."""
        newest = self.newest()
        return newest.progress.step if newest else 0

    def record(self, run: Run) -> None:
        digests = ("seen_images", "validation_images")
        self._record_file().write({name: value for name, value in run.to_json().items() if name not in digests})

    def starting_point(self, settings: RunSettings) -> Checkpoint | None:
        """Returns the checkpoint that a run with these settings goes on from, if there is one."""
        checkpoint = self.newest()
        if checkpoint:
            changed = differences(checkpoint.run.settings, settings)
            for free in ("steps", "precision", *settings.bookkeeping):
                changed.pop(free, None)
            if changed:
                listed = ", ".join(f"{name} was {old} and is now {new}" for name, (old, new) in changed.items())
                raise UserError(
                    f"{self.path} holds a run with other settings: {listed}. "
                    f"Repeat its settings to resume it, or use another {Flag('workdir')}."
                )
            if checkpoint.progress.step > settings.steps:
                raise UserError(
                    f"{self.path} has already trained {checkpoint.progress.step} steps, more than "
                    f"{Flag('steps', settings.steps)}. Raise {Flag('steps')}, or use another {Flag('workdir')}."
                )
        return checkpoint


class Trained(NamedTuple):
    """A checkpoint to evaluate, and how it was chosen."""

    checkpoint: Checkpoint
    data_dir: str  # where the run last found its data
    selection: str
    progress: Progress  # of the whole run, which may have gone on past the checkpoint
    backbone: Any = None  # of a model that is no run, and so has no folder to keep it in

    @property
    def is_run(self) -> bool:
        return self.selection != GIVEN

    @property
    def digest(self) -> str:
        """Changes with its weights."""
        if self.is_run:
            return file_digest(self.checkpoint.path)
        return xxhash.xxh3_128_hexdigest(b"".join(array.tobytes() for array in self.checkpoint.arrays.values()))

    @property
    def run(self) -> Run:
        return replace(self.checkpoint.run, data_dir=self.data_dir)

    @property
    def folder(self) -> Path:
        return self.checkpoint.path.absolute().parent.parent

    @property
    def is_best_on_validation(self) -> bool:
        """Whether it was found in its run folder, or named as a file."""
        if self.selection == "named" and self.progress.best and "val" not in self.checkpoint.run.trained_on:
            return self.progress.best["step"] == self.progress.step
        return self.selection == "best on validation"

    @property
    def seen(self) -> Seen:
        run = self.checkpoint.run
        if not self.is_run:
            return Seen(None)
        if not self.is_best_on_validation:
            return run.seen
        return run.seen._replace(chosen_on=run.classes("val") or [], chosen_images=run.validation_images)


def open_trained(path: PathLike, flag: Flag | str = Flag("ckpt"), scored: bool = False) -> Trained:
    """Opens a run or a checkpoint. `scored` refuses a run that has no learner."""
    name = os.fspath(path)
    trained = _open_shipped(name, flag) if name.startswith(SHIPPED) else _open(Path(path).expanduser(), flag)
    if scored and not isinstance(trained.checkpoint.run.settings, Settings):
        raise UserError(
            f"{flag}: {path} is a pre-training run, which has no learner to score. Score a head on it, by "
            f"evaluate.py --ckpt={path} --method=centroid, or meta-train on it, by train.py --set=backbone={path}"
        )
    return trained


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED_FOLDER.glob("*.npz"))


def _open_shipped(name: str, flag: Flag | str) -> Trained:
    """Opens a shipped model.

    Such a file has the weights of its run's best checkpoint, and the progress of the whole run.
    """
    known, stem = shipped_names(), name.removeprefix(SHIPPED)
    if stem not in known:
        raise UserError(f"{flag}: there is no {name}.{did_you_mean(stem, known)} There are: {', '.join(known)}.")
    whole = Checkpoint.load(SHIPPED_FOLDER / f"{stem}.npz")
    assert whole.progress.best
    best = replace(whole, progress=replace(whole.progress, step=int(whole.progress.best["step"])))
    return Trained(best, "", "best on validation", whole.progress)


def _open(path: Path, flag: Flag | str) -> Trained:
    """Opens a checkpoint file; or a run's best on validation, unless it trained on the validation classes."""
    if path.is_file():
        checkpoint = Checkpoint.load(path)
        return Trained(checkpoint, checkpoint.run.data_dir, "named", checkpoint.progress)
    folder = RunFolder(path.parent if path.name == "checkpoints" and not (path / "run.json").exists() else path)
    newest = folder.newest()
    if newest is None:
        refuse_other_contents(path, "run")
        inside = sorted(str(found.parent) for found in path.glob("*/run.json"))
        hint = f", such as {inside[0]}," if inside else f" (the {Flag('workdir')} of its training)"
        state = "holds no checkpoint" if path.exists() else "does not exist"
        raise UserError(f"{flag}: {path} {state}. Give a run folder{hint} or a checkpoint file in one.")
    if folder.best.exists():
        return Trained(Checkpoint.load(folder.best), newest.run.data_dir, "best on validation", newest.progress)
    return Trained(newest, newest.run.data_dir, "last", newest.progress)
