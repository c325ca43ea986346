"""Write a preset's GPU-shaped steps, first state and data to a folder, with the runner. It takes train.py's flags."""

import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags

from benchmarks.portable.programs import Program, lower, state_of
from metashot import UserError
from metashot.cli.common import setting_changes
from metashot.data.resident import ResidentEpisodes
from metashot.data.tasks import TaskShape
from metashot.execution.devices import Devices
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import resolve_data
from metashot.models.ops.products import precision
from metashot.presets.catalogue import PRESETS, preset
from metashot.presets.overrides import override
from metashot.runs.checkpoint import Checkpoint, Progress
from metashot.scoring.evaluator import VALIDATION_SEED
from metashot.training.train import make_job, new_run
from metashot.utils import environment
from metashot.utils.errors import MetashotError
from metashot.utils.files import replace_folder
from metashot.utils.statistics import critical_value

FORMAT_VERSION = 1
MOST_BYTES = 64 * 2**20


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _write_rows(folder: Path, rows: Mapping[str, np.ndarray]) -> bool:
    """Returns whether features had to be rounded to fit."""
    for rounded in (False, True) if rows["train"].dtype == np.float32 else (False,):
        stored = {split: part.astype(np.float16) if rounded else part for split, part in rows.items()}
        np.savez_compressed(folder / "rows.npz", allow_pickle=False, **stored)
        if _size(folder) <= MOST_BYTES and all(np.isfinite(part).all() for part in stored.values()):
            return rounded
    raise UserError(f"This export needs more than {MOST_BYTES // 2**20} MiB. Omniglot fits, and mini's features.")


def _write_program(folder: Path, name: str, program: Program) -> dict[str, object]:
    (folder / f"{name}.mlir").write_text(program.text)
    constants = {f"constant/{i}": value for i, value in enumerate(program.captured) if not isinstance(value, str)}
    np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **constants)
    captured = [value if isinstance(value, str) else f"constant/{i}" for i, value in enumerate(program.captured)]
    return {"captured": captured, "results": program.results}


def export(config: str, out: Path, data_dir: str | Path | None, changes: Mapping[str, object]) -> None:
    if out.exists() and any(out.iterdir()):
        raise UserError(f"--out: {out} is not empty. Name a new folder.")
    settings = override(preset(config, PRESETS), changes)
    inputs = load_inputs(settings, resolve_data(settings, data_dir))
    splits = inputs.dataset.splits
    job = make_job(settings, inputs, Devices("gpu"))
    if not (resident := job.resident):
        raise UserError(f"{config} has no single compiled step: its method is sequential, or its data too large.")
    shape = TaskShape(settings.way, settings.shot, settings.query)
    validation, validator = ResidentEpisodes([splits["val"]], shape, VALIDATION_SEED, "val"), job.validator
    steps_a_call, first = math.gcd(job.steps_a_call, settings.steps), tf.constant(0, tf.int64)

    def train(rows: tf.Tensor, first: tf.Tensor) -> dict[str, tf.Tensor]:
        return resident.run(rows, first, steps_a_call)

    def validate(rows: tf.Tensor, first: tf.Tensor) -> dict[str, tf.Tensor]:
        right, finite, *_ = validator.score_batch(validation(rows, first, validator.batch_size))
        return {"right": right, "finite": finite}

    with replace_folder(out) as folder:
        with precision(settings.precision):
            programs = {
                "train": lower(job, train, tf.constant(resident.episodes.rows()), first, trains=True),
                "validate": lower(job, validate, tf.constant(validation.rows()), first),
            }
        described = {name: _write_program(folder, name, program) for name, program in programs.items()}
        run = new_run(inputs, config, settings)
        progress = Progress(started_from=job.start_from_another_run(run))
        start = {name: variable.numpy() for name, variable in state_of(job).items()}
        Checkpoint(folder / "start.npz", run, progress, start).save()
        with np.load(folder / "start.npz") as plain:
            arrays = dict(plain)
        np.savez_compressed(folder / "start.npz", **arrays)  # Adam's zeros are two thirds of it
        for name, write in inputs.attachments().items():
            write(folder / name)
        shutil.copy(Path(__file__).with_name("runner.py"), folder)
        rounded = _write_rows(folder, {name: splits[name].rows[splits[name].order] for name in ("train", "val")})
        manifest = {
            "format_version": FORMAT_VERSION,
            "programs": described,
            "trained_on": settings.trained_on,
            "steps_a_call": steps_a_call,
            "validation_batch": validator.batch_size,
            "critical_value": critical_value(settings.validation_tasks),
            "exported": {"commit": environment.commit(), "rows_rounded_to_float16": rounded},
            "versions": environment.describe()["versions"],
        }
        (folder / "manifest.json").write_text(json.dumps(manifest))
    print(f"Wrote {out}, {_size(out) / 2**20:.1f} MiB{', with features rounded to float16' * rounded}.")
    print(f"Where JAX is: python {out / 'runner.py'} --out=OUTCOME")


def main(_: list[str]) -> None:
    values = flags.FLAGS
    given = {name: values[name].value for name in ("steps", "batch_size", "seed") if values[name].present}
    try:
        export(values.config, Path(values.out), values.data_dir, setting_changes(values) | given)
    except MetashotError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    flags.DEFINE_string("config", None, "The preset.", required=True)
    flags.DEFINE_string("out", None, "A new folder.", required=True)
    flags.DEFINE_string("data_dir", None, "The data root.")
    flags.DEFINE_multi_string("set", [], "key=value: change one setting.")
    for flag in ("steps", "batch_size", "seed"):
        flags.DEFINE_integer(flag, None, "As for train.py.")
    app.run(main)
