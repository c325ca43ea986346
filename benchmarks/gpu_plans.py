"""The papers' presets as a GPU would run them, traced on made-up rows. It needs no GPU, and computes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import tensorflow as tf

from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.tasks import TaskShape
from metashot.execution import gpu_memory
from metashot.execution.devices import Devices
from metashot.execution.plan import TESTED_ON_A_GPU, plan_for
from metashot.models.ops import purpose
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.settings import Settings
from metashot.scoring.evaluator import Evaluator
from metashot.training.meta_training import MetaTraining
from metashot.training.pretraining import Pretraining

# The ablations take parts away from these, and the presets of tieredImageNet and Places2 have the same sizes.
META_TRAINING = (
    *(f"{method}_mini_{shot}shot" for method in ("awgim", "aml", "aml_maml", "raml", "raml_maml") for shot in (1, 5)),
    *(f"aml_omniglot_{way}way_{shot}shot" for way in (5, 20) for shot in (1, 5)),
)
PRETRAINING = ("resnet50_imagenet900", "wrn28_mini")
_CLASSES, _ROWS_A_CLASS = 20, 25
_WIDTHS = {"awgim": 640, "raml": 2048}  # of LEO's features, and of ResNet-50's


class Traced(NamedTuple):
    graph: Any
    is_compiled: bool
    at_once: int  # tasks or images


@contextmanager
def beside_a_card(free_gib: float) -> Iterator[None]:
    with (
        mock.patch.object(purpose, "has_gpu", return_value=True),
        mock.patch.object(gpu_memory, "free_bytes", return_value=free_gib * gpu_memory.GIB),
    ):
        yield


def _made_up(settings: Settings | PretrainSettings) -> Dataset:
    count, is_omniglot = _CLASSES * _ROWS_A_CLASS, settings.dataset == "omniglot"
    random, sizes, splits = np.random.default_rng(0), np.full(_CLASSES, _ROWS_A_CLASS), {}
    for split in ("train", "val"):
        rows: np.ndarray
        if settings.method in _WIDTHS:
            rows = random.random((count, _WIDTHS[settings.method]), np.float32)
        else:
            shape = (count, settings.image_size, settings.image_size, 1 if is_omniglot else 3)
            rows = random.integers(256, size=shape, dtype=np.uint8)
        classes = tuple(f"{split}{number}" for number in range(_CLASSES))
        splits[split] = LabelledSet(rows, classes, sizes, np.arange(count), "made-up rows", is_omniglot)
    return Dataset("made-up", splits, "made-up rows")


def training(job: MetaTraining) -> Traced:
    assert job.resident
    rows, first = tf.constant(job.resident.episodes.rows()), tf.constant(0, tf.int64)
    graph = job.resident.run.get_concrete_function(rows, first, job.steps_a_call).graph
    return Traced(graph, job.step.is_fused, job.step.group)


def testing(job: MetaTraining) -> Traced:
    settings = job.settings
    shape = TaskShape(settings.way, settings.shot, settings.query)
    source = EpisodeSource([_made_up(settings).split("val")], shape, 0, "val")
    plan = plan_for(job.learner, shape, source.row_shape, vectorize=TESTED_ON_A_GPU)
    evaluator = Evaluator(job.learner, source, 600, plan)
    batch = next(source.arrays(evaluator.batch_size, 1)).episodes.as_tensors()
    return Traced(evaluator.score_batch.get_concrete_function(batch).graph, plan.jit_compile, evaluator.together)


def meta_training(settings: Settings) -> MetaTraining:
    return MetaTraining(settings, _made_up(settings), Devices("gpu"))


def pretraining(settings: PretrainSettings) -> Traced:
    job = Pretraining(settings, _made_up(settings), Devices("gpu"))
    graph = job.step.get_concrete_function(next(iter(job.batches(0)))).graph
    return Traced(graph, False, settings.batch_size)
