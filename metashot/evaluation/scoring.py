"""Scores a subject on its tasks, beside the nearest centroid."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from metashot.data.caveats import Caveat, Kind
from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import LabelledSet
from metashot.data.task_files import ListedTask
from metashot.data.tasks import TaskShape
from metashot.evaluation.subjects import Subject
from metashot.evaluation.tally import Listener, QueryTally, predictions_file
from metashot.evaluation.task_choice import Tasks
from metashot.execution.devices import Devices
from metashot.execution.plan import TESTED_ON_A_GPU, plan_for
from metashot.heads.base import Head
from metashot.heads.centroid import Centroid
from metashot.heads.conditioning import Conditioning, conditioning_for
from metashot.heads.fine_tuning import FineTuning
from metashot.heads.named import NamedHead
from metashot.heads.predictor import Predictor, false_claim
from metashot.scoring.evaluator import Evaluator
from metashot.scoring.task_groups import ListedEvaluator
from metashot.utils.console import waiting
from metashot.utils.errors import Diverged, UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile
from metashot.utils.statistics import mean_and_ci95


@dataclass(frozen=True)
class Scored:
    tally: QueryTally
    baseline: dict[str, Any]
    pool: LabelledSet  # as the predictor took it
    caveats: list[Caveat]  # those that only scoring finds


def _source(subject: Subject, pool: LabelledSet, tasks: Tasks) -> EpisodeSource:
    shape = TaskShape(subject.task_settings.way, subject.task_settings.shot, subject.task_settings.query)
    if len(pool.classes) < shape.way + tasks.protocol.outliers and tasks.protocol.outliers:
        raise UserError(
            f"{pool.source} has {len(pool.classes)} classes, too few for {Flag('way')} and {Flag('outliers')} together."
        )
    return EpisodeSource([pool], shape, tasks.seed, tasks.split, protocol=tasks.protocol)


def _evaluator(
    subject: Subject, predictor: Predictor, pool: LabelledSet, tasks: Tasks, devices: Devices
) -> Evaluator | ListedEvaluator:
    if tasks.listed:
        return ListedEvaluator(predictor, pool, tasks.listed)
    source = _source(subject, pool, tasks)
    at_once = getattr(subject.task_settings, "tasks_per_group", 0) or TESTED_ON_A_GPU
    plan = plan_for(predictor, source.shape, source.row_shape, vectorize=at_once if devices.kind == "gpu" else 0)
    return Evaluator(predictor, source, tasks.count, plan)


def drawn_tasks(subject: Subject, pool: LabelledSet, tasks: Tasks) -> Iterator[ListedTask]:
    """Lists the tasks that `score` scores."""
    return iter(tasks.listed) if tasks.listed else _source(subject, pool, tasks).listed(tasks.count)


def _tally(
    subject: Subject,
    predictor: Predictor,
    pool: LabelledSet,
    tasks: Tasks,
    devices: Devices,
    listeners: Sequence[Listener | None] = (),
    probe: bool = False,
) -> QueryTally:
    evaluator, tally = _evaluator(subject, predictor, pool, tasks, devices), QueryTally(pool.classes)
    if probe and not (predictor.transductive or predictor.hints.is_eager) and evaluator.sees_other_queries():
        raise false_claim(subject.name)
    try:
        with tqdm(desc=subject.name, total=tasks.count, leave=False, unit="task", disable=None) as bar:
            for scores, described in evaluator.batches():
                for hear in filter(None, (tally.add, *listeners)):
                    hear(scores, described)
                bar.update(len(scores.right))
    except FloatingPointError as error:
        cure = "Use an earlier checkpoint." if subject.trained else "Use other settings, or another backbone."
        raise Diverged(f"Cannot score {subject.name}: {error}. {cure}") from None
    return tally


def _prepare(
    subject: Subject, head: Head, base: LabelledSet | None, pool: LabelledSet
) -> tuple[LabelledSet, Conditioning | None]:
    """Calibrates the head on the training classes. Returns the pool as the head is to take it."""
    if head.needs_non_negative and pool.rows.min() < 0:
        raise UserError(f"{head.name} takes the square root of features, and these can be negative. Use another head.")
    if not base and head.needs_training_classes:
        raise UserError(f"{head.name} borrows from the training classes, and there are none here. Use another head.")
    if isinstance(head, FineTuning):
        head.tuner = subject.tuner
        return pool, None
    is_named = isinstance(head, NamedHead)
    if isinstance(head, NamedHead):
        head.name_vectors = subject.name_vectors(pool.classes)
    # Moving the features would move them away from the names.
    conditioning = None if is_named else conditioning_for((base or pool).rows, head.needs_non_negative)
    if conditioning:
        pool = replace(pool, rows=conditioning(pool.rows))
        base = base and replace(base, rows=conditioning(base.rows))
    if base:
        head.calibrate(base)
    return pool, conditioning


class Tuned(NamedTuple):
    subject: Subject
    record: dict[str, Any]  # every score behind the choice


def tuning_grid(head: Head, fixed: Collection[str]) -> dict[str, Sequence[object]]:
    return {name: values for name, values in head.tuning.items() if name not in fixed}


def _base(subject: Subject) -> LabelledSet | None:
    return None if isinstance(subject.head, FineTuning) else subject.inputs.base(whole=False)


def tuned(subject: Subject, fixed: Collection[str], tasks: Tasks, devices: Devices) -> Tuned:
    """Gives the head the settings that do best on these tasks of validation."""
    head = subject.head
    assert head
    grid = tuning_grid(head, fixed)
    features, base = tasks.rows(subject.inputs), _base(subject)
    tried: list[dict[str, Any]] = []
    for values in product(*grid.values()):
        settings: dict[str, Any] = dict(zip(grid, values, strict=True))
        candidate = replace(head, **settings)
        pool, _ = _prepare(subject, candidate, base, features)
        with waiting(f"Tuning: setting {len(tried) + 1}"):
            scores = _tally(subject, candidate, pool, tasks, devices).scores()
        tried.append({"settings": settings, "accuracy": scores["accuracy"], "ci95": scores["ci95"]})
    chosen = max(tried, key=lambda one: one["accuracy"])["settings"]
    record = {"chosen": chosen, "split": "val", "tasks": tasks.count, "tried": tried}
    return Tuned(replace(subject, head=replace(head, **chosen)), record)


def _row_names(files: LabelledSet, pool: LabelledSet) -> dict[int, tuple[str, str]]:
    """Returns the file and class of each row of `pool`, which was made from `files`."""
    rows = zip(pool.order, files.names_of_rows(files.order), files.labels, strict=True)
    return {row: (name, files.classes[label]) for row, name, label in rows}


def _baseline(subject: Subject, tasks: Tasks, devices: Devices, ours: QueryTally) -> dict[str, Any]:
    features, centroid = subject.baseline_inputs, Centroid()
    is_on_stored_rows = features is subject.inputs
    pool, theirs = tasks.rows(features), ours
    if type(subject.head) is not Centroid:
        base = features.base(whole=bool(subject.trained) and subject.is_own_data and is_on_stored_rows)
        pool, _ = _prepare(subject, centroid, base, pool)
        theirs = _tally(subject, centroid, pool, tasks, devices)
    difference, ci95 = mean_and_ci95(np.subtract(ours.per_task, theirs.per_task))
    same = "raw pixels" if pool.rows.ndim > 2 else "the same features"
    own = "the run's own features" if subject.trained else "the frozen backbone's features"
    on = same if is_on_stored_rows else own
    return {"name": "nearest centroid", "on": on, "difference": difference, "difference_ci95": ci95, **theirs.scores()}


def score(
    subject: Subject,
    predictor: Predictor,
    tasks: Tasks,
    devices: Devices,
    predictions: OutputFile | None,
    listener: Listener | None,
) -> Scored:
    inputs, caveats = subject.inputs, []
    files = tasks.files
    if not tasks.listed:
        source = _source(subject, files, tasks)  # it refuses an impossible task before any embedding
        if tasks.protocol.imbalance and source.drawn_shape.query < source.shape.way * source.shape.query:
            text = f"no class gives more than {source.drawn_shape.query} queries, as the smallest has no more rows"
            caveats.append(Caveat(Kind.CAPPED_QUERIES, text))
    pool = tasks.rows(inputs)
    if subject.head:
        pool, conditioning = _prepare(subject, subject.head, _base(subject), pool)
        if conditioning:
            caveats.append(Caveat(Kind.RESCALED, str(conditioning)))
    writing = predictions_file(predictions, pool.classes, _row_names(files, pool)) if predictions else nullcontext()
    with writing as write, waiting(f"Scoring {tasks.count:,} tasks"):
        ours = _tally(subject, predictor, pool, tasks, devices, [write, listener], probe=True)
    if subject.head and subject.head.has_lacked_base_mean:
        text = "there are no training classes, so the head centred the features on each task's support"
        caveats.append(Caveat(Kind.NO_TRAINING_CLASSES, text))
    with waiting("Scoring the nearest centroid beside it"):
        return Scored(ours, _baseline(subject, tasks, devices, ours), pool, caveats)
