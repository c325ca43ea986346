"""Second-order Meta-SGD, 5-way 1-shot, beside four forms in PyTorch. Needs `pip install torch` and a C++ compiler.

Our time includes the input pipeline; PyTorch is handed a ready batch.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import torch
from absl import app, flags

from benchmarks.aml_torch import FunctionalMetaSgd, TorchMetaSgd, as_tasks
from benchmarks.shares import shares
from benchmarks.timing import median_seconds
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import LabelledSet
from metashot.methods.catalogue import build_learner
from metashot.models.ops.products import precision
from metashot.presets.catalogue import PRESETS
from metashot.presets.settings import GradientSettings
from metashot.updates.step import TrainingStep
from metashot.utils import environment
from metashot.utils.files import write_json

ROUNDS = flags.DEFINE_integer("rounds", 5, "Timings of each form; the median is reported.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "Of the products, on both sides.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
REQUIRED = {"aml_omniglot_5way_1shot": 1.5, "aml_mini_1shot": 1.6}


def _gradient_gap(settings: GradientSettings, episodes: Episodes) -> float:
    """Returns the largest difference from PyTorch's meta-gradient, as a share of its tensor's largest value.

    In float64: in float32, rounding flips a few ReLUs and pooling windows on either side.
    """
    settings = replace(settings, dropout=0.0)
    keras.config.set_dtype_policy("float64")
    learner = build_learner(settings, tuple(episodes.support.shape[2:]))
    keras.config.set_dtype_policy("float32")
    ours = tf.function(learner.update)(episodes).gradients
    variables = {name: variable.numpy() for name, variable in learner.variables.items()}
    tasks = as_tasks([part.numpy() for part in episodes[:4]])
    forms = TorchMetaSgd(settings, variables, True), FunctionalMetaSgd(settings, variables, compiled=False)
    pairs = (pair for form in forms for pair in zip(ours, form.gradients(tasks), strict=True))
    gap = max(float(np.abs(a - b).max() / np.abs(b).max()) for a, b in pairs)
    if not gap < 1e-9:
        raise SystemExit(f"The two versions do not compute the same step: their gradients differ by {gap:.1e}.")
    return gap


def measure(preset: str) -> dict[str, Any]:
    settings = PRESETS[preset]
    assert isinstance(settings, GradientSettings)
    omniglot = settings.dataset == "omniglot"
    shape = (settings.image_size, settings.image_size, 1 if omniglot else 3)
    rows = np.random.default_rng(0).integers(256, size=(6_400, *shape), dtype=np.uint8)
    images = LabelledSet(rows, tuple(map(str, range(64))), np.full(64, 100), np.arange(len(rows)), "noise", omniglot)
    source = EpisodeSource([images], settings.training_shape, 0, "train")
    batches, unused = (iter(source.batches(settings.batch_size, 10**7)) for _ in range(2))

    learner = build_learner(settings, shape)
    step = TrainingStep(learner, settings, shape)
    variables = {name: variable.numpy() for name, variable in learner.variables.items()}
    first, last = (TorchMetaSgd(settings, variables, channels_last) for channels_last in (False, True))
    mapped, compiled = (FunctionalMetaSgd(settings, variables, compiled) for compiled in (False, True))
    tasks = as_tasks([part.numpy() for part in next(batches)[:4]])
    works = {
        "metashot": lambda: float(step.run(next(batches))["loss/total"]),
        "PyTorch, channels first": lambda: first.step(tasks),
        "PyTorch, channels last": lambda: last.step(tasks),
        "PyTorch, vmap": lambda: mapped.step(tasks),
        "PyTorch, compiled": lambda: compiled.step(tasks),
        "pipeline": lambda: next(unused),
    }
    with precision(PRECISION.value), torch.autocast("cpu", torch.bfloat16, PRECISION.value == "bfloat16", False):
        seconds = median_seconds(works, ROUNDS.value, turn_seconds=2)
    pipeline_share = seconds.pop("pipeline") / seconds["metashot"]
    rates = {name: settings.batch_size / value for name, value in seconds.items()}
    return {
        "preset": preset,
        "tasks_per_second": rates,
        "ratio": rates["metashot"] / max(rate for name, rate in rates.items() if name != "metashot"),
        "pipeline_share": pipeline_share,
        "shares": shares(works["metashot"]),
        "gradient_gap": _gradient_gap(settings, next(iter(source.batches(1, 1)))),
    }


def main(_: list[str]) -> None:
    print(f"{environment.hardware()}; PyTorch {torch.__version__}. Tasks a second.\n")
    print(
        "| preset | metashot | loop, NCHW | loop, NHWC | vmap | compiled | ratio | required | pipeline | gradient gap |"
    )
    print("|---" * 10 + "|")
    measured = []
    for preset, required in REQUIRED.items():
        measured.append(row := measure(preset))
        cells = [f"{rate:.2f}" for rate in (*row["tasks_per_second"].values(), row["ratio"], required)]
        cells += [f"{row['pipeline_share']:.2%}", f"{row['gradient_gap']:.0e}"]
        print("|", " | ".join([preset, *cells]), "|", flush=True)
    if JSON.value:
        protocol = {"torch": str(torch.__version__), "precision": PRECISION.value}
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **protocol, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
