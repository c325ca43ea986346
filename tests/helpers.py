import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.backbones.backbone import Backbone, History
from metashot.data.catalogue import SOURCES
from metashot.data.labelled import SPLITS, LabelledSet
from metashot.data.pixels.decoding import Crop, PixelFormat
from metashot.heads.catalogue import HEADS
from metashot.methods.base import Learner, Update
from metashot.methods.catalogue import METHODS
from metashot.methods.gradient import GradientLearner
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.models.backbones.representations import build_representation
from metashot.models.layers import class_means
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.catalogue import PRESETS, ROLES, SETTINGS_CLASSES
from metashot.runs.checkpoint import Checkpoint

ROOT = Path(__file__).resolve().parents[1]
VECTORS = ROOT / "tests" / "vectors"
TINY = {"batch_size": 2, "query": 2, "way": 3, "validation_tasks": 8, "validate_every": 4, "log_every": 2}
TINY_AWGIM = {**TINY, "hidden": 8, "heads": 2, "tasks_per_group": 1, "learning_rate": 0.01}


def assert_close(actual, expected, tolerance, name=""):
    """Within `tolerance` of the expected tensor's largest value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape, name
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)


def assert_same_run(first, second):
    """Bit-equal weights and optimiser state, and the same scores, in both checkpoints."""
    for name in ("latest.npz", "best.npz"):
        one, other = (Checkpoint.load(Path(run) / "checkpoints" / name) for run in (first, second))
        assert (one.progress.step, one.progress.validations) == (other.progress.step, other.progress.validations)
        assert {key: array.tobytes() for key, array in one.arrays.items()} == {
            key: array.tobytes() for key, array in other.arrays.items()
        }


def latest(run):
    return Checkpoint.load(Path(run) / "checkpoints" / "latest.npz")


def feature_content(split, counts=(22, 20, 25, 21, 23, 24), width=12, signal=1.0, seed=0):
    """What one of LEO's pickles holds: shuffled rows of uneven classes."""
    random = np.random.default_rng([seed, SPLITS.index(split)])
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    rows = signal * random.normal(size=(len(counts), width))[labels] + random.normal(size=(len(labels), width))
    keys = [f"{row * 7919}-{split}{label}-{split}{label}_{row}.JPEG" for row, label in enumerate(labels)]
    return {"embeddings": rows.astype(np.float32), "keys": np.array(keys), "labels": labels}


def write_features(root, change=lambda content: content, under="embeddings/miniImageNet/center", protocol=4, **kwargs):
    folder = root / under
    folder.mkdir(parents=True, exist_ok=True)
    for split in SPLITS:
        content = change(feature_content(split, **kwargs))
        (folder / f"{split}_embeddings.pkl").write_bytes(pickle.dumps(content, protocol))
    return folder


def numbered_set(counts, first=0):
    """Each row holds its own number and its class's."""
    labels = np.repeat(np.arange(len(counts)), counts)
    rows = (np.stack([np.arange(len(labels)), labels], 1) + first).astype(np.float32)
    names = tuple(f"class{first + label}" for label in range(len(counts)))
    return LabelledSet(rows, names, np.array(counts), np.arange(len(rows)), "numbered")


def random_backbone(channels=1, filters=8):
    keras.utils.set_random_seed(0)
    weights = {v.path: v.numpy() for v in build_representation("conv4", filters, (16, 16, channels)).weights}
    architecture = {"name": "conv4", "filters": filters}
    return Backbone(architecture, PixelFormat(16, channels), History("random", "none", []), weights)


def tiny_dinov2():
    """With random weights, on a grid of positions that must be resized."""
    shapes = {
        "cls_token": (1, 1, 16),
        "position_embeddings": (1, 10, 16),
        "patch_embeddings/projection/kernel": (4, 4, 3, 16),
    }
    shapes = {f"embeddings/{name}": shape for name, shape in shapes.items()}
    parts = [f"attention/attention/{part}" for part in ("query", "key", "value", "attention_output")]
    shapes |= {f"encoder/layers_0/{part}/kernel": (16, 16) for part in (*parts, "mlp/fc1", "mlp/fc2")}
    shapes |= {name.replace("kernel", "bias"): (16,) for name in shapes if name.endswith("kernel")}
    random = np.random.default_rng(0)
    weights = {name: 0.2 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for norm in ("encoder/layers_0/norm1", "encoder/layers_0/norm2", "layernorm"):
        weights |= {f"{norm}/gamma": np.ones(16, np.float32), f"{norm}/beta": np.zeros(16, np.float32)}
    architecture = {"name": "DINOV2Backbone", "num_layers": 1, "num_heads": 2, "mean": [0.5] * 3, "std": [0.25] * 3}
    return Backbone(architecture, PixelFormat(16, 3, crop=Crop(0.875, "bicubic")), History("tiny", "none", []), weights)


def slopes(learner, update, task, random, step):
    """Each variable's name, and the loss's slope in a random direction: by its gradient, and by central differences."""
    sizes = task.query_labels.shape[-1], learner.settings.way, task.support_labels.shape[-1]
    scale = learner.loss_scale(*sizes) if isinstance(learner, GradientLearner) else 1
    for variable, gradient in zip(learner.trainable_variables, update(task).gradients, strict=True):
        start, direction, losses = variable.numpy(), random.normal(size=variable.shape), []
        for offset in (step, -step):
            variable.assign(start + offset * direction)
            losses.append(scale * float(update(task).metrics["loss/total"]))
        variable.assign(start)
        yield variable.path, np.sum(gradient * direction), (losses[0] - losses[1]) / (2 * step)


def start(*arguments, variables=(), **kwargs):
    """Python, in a process of its own."""
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    environment.update(variables)
    command = [sys.executable, *arguments]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, **kwargs
    )


def grouped_cases(names, quick, group):
    """Parameters of a module's fixture: one worker builds each once, and only the `quick` ones are in `make test`."""
    marks = {name: [pytest.mark.xdist_group(f"{group}-{name}"), pytest.mark.thorough] for name in names}
    return [pytest.param(name, marks=marks[name][: 1 if name in quick else 2]) for name in names]


def as_flags(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


class ToyLearner(Learner):
    """Prototypes under a learned projection. It compiles in a moment, so tests of the loop stay quick."""

    transductive = False
    jit_compile = False

    def __init__(self, settings, row_shape):
        self.way = settings.way
        self.model = keras.Sequential([keras.Input((None, *row_shape)), keras.layers.Dense(8, name="d")], name="toy")

    def adapt(self, support, labels, way):
        return class_means(self.model(support), tf.one_hot(labels, way))

    def predict(self, adapted, query):
        return -tf.reduce_sum(tf.square(self.model(query)[:, :, None] - adapted[:, None]), -1)

    def update(self, episodes):
        with tf.GradientTape() as tape:
            logits = self.predict(self.adapt(episodes.support, episodes.support_labels, self.way), episodes.query)
            loss = cross_entropy(logits, episodes.query_labels)
        metrics = {"loss/total": loss, "accuracy/query": accuracy(logits, episodes.query_labels)}
        return Update(tape.gradient(loss, self.trainable_variables), metrics)


def users_model():
    """With no layer named, and with batch norm and dropout."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(6, 5, 4, use_bias=False)]
    layers += [
        keras.layers.BatchNormalization(),
        keras.layers.ReLU(),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.1),
    ]
    return keras.Sequential([keras.Input((16, 16, 1)), *layers])


@contextmanager
def own_register():
    """What is registered inside is forgotten afterwards."""
    with ExitStack() as stack:
        for table in (ARCHITECTURES, PRESETS, ROLES, SETTINGS_CLASSES, SOURCES, HEADS, METHODS):
            stack.enter_context(mock.patch.dict(table))
        yield
