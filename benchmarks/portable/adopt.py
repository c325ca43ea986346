"""Turn the runner's outcome into an ordinary run folder, which evaluate.py scores and train.py can extend."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from absl import app, flags

from metashot import UserError
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import BACKBONE_FILE, RunFolder
from metashot.training.board import Board
from metashot.utils.files import read_archive, replace_folder


def adopt(export: Path, outcome: Path, workdir: Path) -> None:
    if workdir.exists() and any(workdir.iterdir()):
        raise UserError(f"--workdir: {workdir} is not empty. Name a new folder.")
    start, latest = Checkpoint.load(export / "start.npz"), Checkpoint.load(outcome / "latest.npz")
    if latest.run != start.run:
        raise UserError(f"{outcome} is not the outcome of {export}.")
    with replace_folder(workdir) as staging:
        folder = RunFolder(staging)
        folder.record(latest.run)
        replace(latest, path=folder.latest).save()
        if (outcome / "best.npz").exists():
            replace(Checkpoint.load(outcome / "best.npz"), path=folder.best).save()
        if (export / BACKBONE_FILE).exists():
            shutil.copy(export / BACKBONE_FILE, staging)
        with closing(Board(folder.tensorboard, latest.run, 0)) as board:
            for step, metrics in read_archive(latest.path, with_arrays=False)[0]["curves"]:
                board.scalars(step, metrics)
            for validation in latest.progress.validations:
                board.scalars(int(validation["step"]), {"accuracy/validation": validation["accuracy"]})
    print(f"{workdir} is at step {latest.progress.step}. To test it: python evaluate.py --ckpt={workdir}")


def main(_: list[str]) -> None:
    try:
        adopt(*(Path(getattr(flags.FLAGS, name)) for name in ("export", "outcome", "workdir")))
    except (UserError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    flags.DEFINE_string("export", None, "What `export` wrote.", required=True)
    flags.DEFINE_string("outcome", None, "What the runner wrote.", required=True)
    flags.DEFINE_string("workdir", None, "A new folder for the run.", required=True)
    app.run(main)
