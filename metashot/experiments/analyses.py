"""What the papers measure besides accuracy: AWGIM's Table 4 and Figure 3, and AML's Figure 6."""

import time
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from metashot.data.episodes import Episodes, EpisodeSource, labels_of
from metashot.data.labelled import LabelledSet
from metashot.data.tasks import TaskShape
from metashot.execution.devices import one_device
from metashot.experiments.jobs import Training
from metashot.inputs.reading import inputs_of
from metashot.inputs.resolving import resolve_data
from metashot.methods.awgim import AwgimLearner
from metashot.methods.base import Learner
from metashot.methods.catalogue import build_learner
from metashot.methods.gradient import GradientLearner
from metashot.presets.settings import Settings
from metashot.runs.folder import open_trained
from metashot.runs.restoring import restored_learner
from metashot.utils.console import say
from metashot.utils.errors import UserError
from metashot.utils.statistics import mean_and_ci95

TIMED_BATCHES, TSNE_TASKS, PCA_QUERIES = 100, 400, 100
_LEO_WIDTH, _WIDTH_FOR_TSNE = 640, 50


def inference_seconds(settings: Settings) -> dict[str, Any]:
    """Times inference on made-up features and untrained weights, which take as long as any."""
    learner, way, tasks = build_learner(settings, (_LEO_WIDTH,)), settings.way, settings.batch_size
    support, query = (tf.random.uniform([tasks, way * rows, _LEO_WIDTH]) for rows in (settings.shot, settings.query))
    labels = labels_of(tasks, way, settings.shot)
    classify = tf.function(
        lambda support, query: learner.predict(learner.adapt(support, labels, way), query),
        jit_compile=True,
        autograph=False,
    )
    ends = []
    for _ in range(TIMED_BATCHES + 1):  # the first call compiles
        classify(support, query).numpy()
        ends.append(time.perf_counter())
    return dict(zip(("seconds", "ci95"), mean_and_ci95(np.diff(ends)), strict=True))


def _first_tasks(pool: LabelledSet, shape: TaskShape, split: str, count: int) -> tuple[Episodes, np.ndarray]:
    """Returns the first tasks, and the numbers of their classes [B,N]."""
    batch = EpisodeSource([pool], shape, 0, split).described_batches(count, 1).get_single_element()
    return batch.episodes, batch.classes.numpy()


def generated_weights(learner: AwgimLearner, val: LabelledSet) -> dict[str, Any]:
    """Maps the weights to points in the order [task, query, class], for one query of each class."""
    settings, model = learner.settings, learner.model
    episodes, classes = _first_tasks(val, TaskShape(settings.way, settings.shot, settings.query), "val", TSNE_TASKS)
    context = learner.adapt(episodes.support, episodes.support_labels, settings.way)
    kept = model.encode_queries(context, learner.features(episodes.query), settings.inductive)[:, :: settings.query]
    inputs = np.concatenate(np.broadcast_arrays(context.codes[:, None], kept[:, :, None]), -1)
    weights = model.sample_weights(tf.constant(inputs), settings.way, None).numpy()

    def plane(points: np.ndarray) -> list[list[float]]:
        points = points.reshape(-1, points.shape[-1])
        points = PCA(min(_WIDTH_FOR_TSNE, *points.shape), random_state=0).fit_transform(points)
        return TSNE(random_state=0).fit_transform(points).astype(float).round(1).tolist()

    say("Running t-SNE, which takes a few minutes.")
    return {"classes": classes.tolist(), "inputs": plane(inputs), "weights": plane(weights)}


def spreads(points: np.ndarray) -> tuple[float, float]:
    """Measures D1 and D2 of points [N,n,2].

    D1: their deviation from their class's mean. D2: that of those means from their own.
    """
    return float(np.sqrt(points.var(1).sum(-1).mean())), float(np.sqrt(points.mean(1).var(0).sum()))


def gated_features(learner: GradientLearner, test: LabelledSet) -> dict[str, Any]:
    """Projects the queries of the first test task, under its adapted weights."""
    way, shot = learner.settings.way, learner.settings.shot
    shape = TaskShape(way, shot, max(1, min(PCA_QUERIES, int(test.counts.min()) - shot)))
    episodes, _ = _first_tasks(test, shape, "test", 1)
    adapted = learner.adapt(episodes.support, episodes.support_labels, way)
    probes = learner.for_each_task(learner.run_queries, adapted, episodes.query).probes
    found = {}
    for name, features in (("before", probes["gate_input"]), ("after", probes["gate_input"] * probes["gate"])):
        points = PCA(2, random_state=0).fit_transform(np.reshape(features, (way * shape.query, -1)).astype(float))
        points = points.reshape(way, shape.query, 2)
        found[name] = {"points": points.round(3).tolist(), **dict(zip(("d1", "d2"), spreads(points), strict=True))}
    return found


def _restored(run: Training) -> tuple[Learner, dict[str, LabelledSet]]:
    trained = open_trained(run.folder)
    inputs = inputs_of(trained, resolve_data(run.settings, run.data_dir, trained.run))
    return restored_learner(trained.checkpoint, inputs.backbone), inputs.dataset.splits


def analyse(shows: str, run: Training) -> dict[str, Any]:
    settings, devices = run.settings, one_device(run.device)
    assert isinstance(settings, Settings)
    with devices.in_use(arithmetic=settings.precision):
        if shows == "seconds":
            return inference_seconds(settings) | devices.describe()
        learner, splits = _restored(run)
        if isinstance(learner, AwgimLearner) and learner.settings.encoding == "attention":
            return generated_weights(learner, splits["val"])
        if isinstance(learner, GradientLearner) and getattr(settings, "neck", "gate") == "gate":
            return gated_features(learner, splits["test"])
    raise UserError("This figure shows what attention does, and --set has turned that off.")
