"""From a subject to the content of its result file."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from tqdm import tqdm

from metashot.data.episodes import EpisodeSource
from metashot.data.extraction import source_pictures
from metashot.data.labelled import LabelledSet
from metashot.data.protocol import Protocol
from metashot.data.tasks import TaskShape
from metashot.evaluation.results import FORMAT_VERSION
from metashot.evaluation.subjects import Subject
from metashot.evaluation.tally import Listener, QueryTally, predictions_file
from metashot.heads.base import Head
from metashot.heads.centroid import Centroid
from metashot.heads.predictor import Predictor
from metashot.training.devices import Devices
from metashot.training.evaluator import Evaluator
from metashot.training.job import VALIDATION_SEED
from metashot.training.plan import plan_for
from metashot.utils.errors import UserError
from metashot.utils.outputs import OutputFile
from metashot.utils.statistics import mean_and_ci95

_MOST_TUNING_TASKS, _TASKS_ON_A_GPU = 600, 16


@dataclass(frozen=True)
class Tasks:
    split: str
    count: int
    seed: int
    protocol: Protocol


def _source(subject: Subject, pool: LabelledSet, tasks: Tasks) -> EpisodeSource:
    shape = TaskShape(subject.tested.way, subject.tested.shot, subject.tested.query)
    if len(pool.classes) < shape.way + tasks.protocol.outliers and tasks.protocol.outliers:
        raise UserError(f"{pool.source} has {len(pool.classes)} classes, too few for --way and --outliers together.")
    return EpisodeSource([pool], shape, tasks.seed, tasks.split, protocol=tasks.protocol)


def _tally(
    subject: Subject,
    predictor: Predictor,
    pool: LabelledSet,
    tasks: Tasks,
    devices: Devices,
    listener: Listener | None = None,
) -> QueryTally:
    source, tally = _source(subject, pool, tasks), QueryTally(pool.classes)
    at_once = getattr(subject.tested, "tasks_per_group", 0) or _TASKS_ON_A_GPU
    plan = plan_for(predictor, source.shape, source.row_shape, vectorize=at_once if devices.kind == "gpu" else 0)
    try:
        with tqdm(desc=subject.name, total=tasks.count, leave=False, unit="task", disable=None) as bar:
            for scores, described in Evaluator(predictor, source, tasks.count, plan).batches():
                for hear in filter(None, (tally.add, listener)):
                    hear(scores, described)
                bar.update(len(scores.right))
    except FloatingPointError as error:
        cure = "Use an earlier checkpoint." if subject.trained else "Use other settings, or another backbone."
        raise UserError(f"Cannot score {subject.name}: {error}. {cure}") from None
    return tally


def _calibrated(head: Head, base: LabelledSet | None, pool: LabelledSet) -> Head:
    if head.needs_non_negative and pool.rows.min() < 0:
        raise UserError(f"{head.name} takes the square root of features, and these can be negative. Use another head.")
    if base:
        head.calibrate(base)
    elif head.needs_training_classes:
        raise UserError(f"{head.name} borrows from the training classes, and there are none here. Use another head.")
    return head


def tuned(subject: Subject, fixed: Collection[str], tasks: Tasks, devices: Devices) -> tuple[Subject, dict[str, Any]]:
    """With the head's settings that do best on the validation classes, and every score behind that choice."""
    head = subject.predictor
    if not isinstance(head, Head):
        raise UserError("--tune chooses the settings of a head. Add --method.")
    grid = {name: values for name, values in head.tuning.items() if name not in fixed}
    pool, base = subject.inputs.rows(subject.inputs.files.split("val")), subject.inputs.base(whole=False)
    tasks, tried = Tasks("val", min(tasks.count, _MOST_TUNING_TASKS), VALIDATION_SEED, tasks.protocol), []
    for values in product(*grid.values()):
        settings: dict[str, Any] = dict(zip(grid, values, strict=True))
        scores = _tally(subject, _calibrated(replace(head, **settings), base, pool), pool, tasks, devices).scores()
        tried.append({"settings": settings, "accuracy": scores["accuracy"], "ci95": scores["ci95"]})
    chosen = max(tried, key=lambda one: one["accuracy"])["settings"]
    record = {"chosen": chosen, "split": "val", "tasks": tasks.count, "tried": tried}
    return replace(subject, predictor=replace(head, **chosen), settings=subject.settings | chosen), record


def _row_names(files: LabelledSet, pool: LabelledSet) -> dict[int, tuple[str, str]]:
    """The file and class of each row of `pool`, which was made from `files`."""
    if files.rows.ndim == 2:
        names = {row: files.row_names[row] if files.row_names else f"row {row}" for row in files.order}
    else:
        names = dict(zip(np.sort(files.order), (picture.name for picture in source_pictures(files)), strict=True))
    rows = zip(pool.order, files.order, files.labels, strict=True)
    return {row: (names[source], files.classes[label]) for row, source, label in rows}


def _training(subject: Subject) -> dict[str, Any]:
    if not subject.trained:
        untrained = {
            "steps_trained": 0,
            "short_run": False,
            "trained_on": [],
            "checkpoint": {"step": 0, "selection": "none"},
        }
        return untrained | {"training": {"seconds": 0.0, "core_hours": 0.0, "environments": [], "validations": []}}
    checkpoint, progress = subject.trained.checkpoint, subject.trained.progress
    return {
        "steps_trained": progress.step,
        "short_run": bool(checkpoint.run.shortfall(progress.step)),
        "trained_on": getattr(checkpoint.run.settings, "trained_on", []),
        "checkpoint": {"step": checkpoint.progress.step, "selection": subject.trained.selection},
        "training": {name: value for name, value in asdict(progress).items() if name != "step"},
    }


def _baseline(subject: Subject, tasks: Tasks, devices: Devices, ours: QueryTally) -> dict[str, Any]:
    features = subject.features
    pool = features.rows(features.files.split(tasks.split))
    base = features.base(whole=subject.is_own_data and features is subject.inputs)
    theirs = _tally(subject, _calibrated(Centroid(), base, pool), pool, tasks, devices)
    difference, ci95 = mean_and_ci95(np.subtract(ours.per_task, theirs.per_task))
    same = "raw pixels" if pool.rows.ndim > 2 else "the same features"
    on = same if features is subject.inputs else "the run's own features"
    return {"name": "nearest centroid", "on": on, "difference": difference, "difference_ci95": ci95, **theirs.scores()}


def score(subject: Subject, tasks: Tasks, devices: Devices, predictions: OutputFile | None = None) -> dict[str, Any]:
    inputs, predictor, files = subject.inputs, subject.predictor, subject.inputs.files.split(tasks.split)
    shape, most = (source := _source(subject, files, tasks)).shape, source.drawn_shape.query  # before any embedding
    pool = inputs.rows(files)
    if isinstance(predictor, Head):
        _calibrated(predictor, inputs.base(whole=False), pool)
    with (
        predictions_file(predictions, pool.classes, _row_names(files, pool))
        if predictions
        else nullcontext() as listener
    ):
        ours = _tally(subject, predictor, pool, tasks, devices, listener)

    data, run = (
        inputs.described.provenance() | {"row_shape": list(pool.rows.shape[1:])},
        subject.trained and subject.trained.checkpoint.run,
    )
    if run and subject.is_own_data and tasks.split in run.data["splits"] and data["origin"] != run.data["origin"]:
        data = run.data  # a copy of the data that has lost its provenance file must not pass for the benchmark
    caveats = [*data["caveats"], *subject.caveats]
    if tasks.protocol.imbalance and most < shape.way * shape.query:
        caveats.append(f"no class gives more than {most} queries, as the smallest has no more rows")
    return {
        "format_version": FORMAT_VERSION,
        "preset": subject.name,
        "method": run.settings.method if run else subject.name,
        "caveats": caveats,
        **ours.scores(),
        "per_class": ours.per_class(),
        "tasks": tasks.count,
        **shape._asdict(),
        "split": tasks.split,
        "seed": tasks.seed,
        **tasks.protocol._asdict(),
        "transductive": predictor.transductive,
        "baseline": _baseline(subject, tasks, devices, ours),
        "settings": subject.settings,
        "data": data,
        **_training(subject),
        **devices.describe(),
    }
