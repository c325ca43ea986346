"""From a trained run to the content of its result file."""

from dataclasses import asdict
from typing import Any

import numpy as np
from tqdm import tqdm

from metashot.configs.presets import PRESETS
from metashot.configs.settings import Settings
from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import Dataset
from metashot.data.sampling import TaskShape
from metashot.errors import UserError
from metashot.evaluation.evaluator import Evaluator
from metashot.evaluation.statistics import mean_and_ci95
from metashot.learners.awgim import AwgimLearner
from metashot.learners.awgim_shuffles import Shuffled
from metashot.learners.base import Predictor
from metashot.learners.centroid import NearestCentroid
from metashot.learners.registry import build_learner
from metashot.training.devices import Devices
from metashot.training.run_folder import Trained

RESULT_FORMAT_VERSION = 1


def _per_task(name: str, predictor: Predictor, source: EpisodeSource, tasks: int) -> np.ndarray:
    scores = tqdm(Evaluator(predictor, source, tasks), name, tasks, leave=False, unit="task", disable=None)
    try:
        return np.fromiter(scores, np.float64)
    except FloatingPointError as error:
        raise UserError(f"Cannot score {name}: {error}. Use an earlier checkpoint.") from None


def _scores(per_task: np.ndarray) -> dict[str, Any]:
    accuracy, ci95 = mean_and_ci95(per_task)
    return {"accuracy": accuracy, "ci95": ci95, "per_task": per_task.round(4).tolist()}


def score_run(
    trained: Trained,
    tested: Settings,
    dataset: Dataset,
    split: str,
    tasks: int,
    seed: int,
    devices: Devices,
    shuffle: str | None,
) -> dict[str, Any]:
    """`tested` is the run's settings, with the way, shot, query count and mode to test in."""
    checkpoint, progress = trained.checkpoint, trained.progress
    run, data = checkpoint.run, dataset.provenance()
    assert isinstance(run.settings, Settings)
    run.check_data(data, checkpoint.path)
    source = EpisodeSource([dataset.splits[split]], TaskShape(tested.way, tested.shot, tested.query), seed, split)
    learner = build_learner(tested, dataset.row_shape)
    checkpoint.restore("weights", learner.variables)
    if devices.kind == "gpu" and not learner.is_sequential:
        learner.vectorize(tested.tasks_per_group or tested.batch_size)

    predictor = Shuffled(learner, shuffle) if shuffle and isinstance(learner, AwgimLearner) else learner
    ours = _per_task(run.preset, predictor, source, tasks)
    baseline = _per_task("nearest centroid", NearestCentroid(dataset.splits["train"].mean_row()), source, tasks)
    difference, difference_ci95 = mean_and_ci95(ours - baseline)

    shortfall = run.shortfall(progress.step, PRESETS.get(run.preset, run.settings))
    # A copy of the data that has lost its provenance file must not pass for the published benchmark.
    data = data if data["origin"] == run.data["origin"] else run.data
    caveats = [*data["caveats"], *shortfall]
    if split in run.settings.trained_on:
        caveats.append(f"the model was trained on the {split} classes")
    return {
        "format_version": RESULT_FORMAT_VERSION,
        "preset": run.preset,
        "method": run.settings.method,
        "caveats": caveats,
        **_scores(ours),
        "tasks": tasks,
        **source.shape._asdict(),
        "split": split,
        "seed": seed,
        "transductive": learner.transductive,
        "shuffle": shuffle,
        "baseline": {
            "name": "nearest centroid",
            "difference": difference,
            "difference_ci95": difference_ci95,
            **_scores(baseline),
        },
        "steps_trained": progress.step,
        "short_run": bool(shortfall),
        "trained_on": run.settings.trained_on,
        "checkpoint": {"step": checkpoint.progress.step, "selection": trained.selection},
        "settings": asdict(run.settings),
        "data": data,
        "training": {
            "seconds": round(progress.seconds, 1),
            "environments": progress.environments,
            "validations": progress.validations,
        },
        **devices.describe(),
    }
