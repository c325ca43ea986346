"""Roughly how long runs take on this machine, from a few timed steps."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from metashot.evaluation.request import usual_tasks
from metashot.experiments import worker
from metashot.experiments.jobs import Training
from metashot.inputs.loading import load_inputs
from metashot.training.train import make_job
from metashot.utils.errors import DataError, UserError

_SECONDS_TO_START, _TIMED_STEPS, _FEW_STEPS = 20, 3, 20
_SIZES = ("dataset", "backbone", "image_size", "filters", "way", "shot", "batch_size", "inner_steps", "downsample")


class Seconds(NamedTuple):
    a_step: float
    a_validation_task: float


def timed(run: Training) -> Seconds:
    """Times a few steps, and a validation."""
    from metashot.execution.devices import one_device

    settings = replace(run.settings, validation_tasks=4)
    devices = one_device(run.device)
    with devices.in_use(settings.memory_settings, settings.precision):
        job = make_job(settings, load_inputs(settings, run.data), devices)
        calls, validator = job.steps(0), getattr(job, "validator", ())
        next(calls), list(validator)  # these compile
        started = time.monotonic()
        steps = sum(len(next(calls)) for _ in range(_TIMED_STEPS))
        trained, _ = time.monotonic(), list(validator)
    return Seconds(
        (trained - started) / steps, (time.monotonic() - trained) / max(4, getattr(validator, "batch_size", 0))
    )


def expected_seconds(runs: Iterable[Training], test_tasks: int | None) -> float:
    """Estimates the runs' time.

    One run of each method and size is timed. One that cannot start yet, for want of its backbone, is left out.
    """
    seconds, speeds = 0.0, dict[Any, tuple[float, float]]()
    for run in runs:
        settings, left = run.settings, max(run.steps - run.steps_done, 0)
        kind = settings.method, *(getattr(settings, name, None) for name in _SIZES)
        if left > _FEW_STEPS and kind not in speeds:
            speeds[kind] = 0, 0
            with suppress(UserError, DataError):
                speeds[kind] = worker.run_in_subprocess(timed, run)
        step, task = speeds.get(kind, (0, 0))
        tested = test_tasks or usual_tasks(run.is_on_fixed_features)
        tested += -(-left // settings.validate_every) * settings.validation_tasks
        seconds += _SECONDS_TO_START + left * step + tested * task
    return seconds
