"""Each preset's FLOPs and peak memory for one GPU-shaped step, from XLA's analysis. It runs no step, and needs JAX.

The CPU compiler makes the analysis; a GPU's fuses and lays out differently, and needs workspace besides.
"""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags

from benchmarks.portable.programs import Program, lower
from benchmarks.portable.runner import compile_program
from metashot import environment
from metashot.configs.image_settings import PretrainSettings, RamlSettings, ReptileSettings
from metashot.configs.presets import ALL_PRESETS
from metashot.configs.settings import RunSettings, Settings
from metashot.data.labelled import Dataset, LabelledSet
from metashot.files import write_json
from metashot.learners.reptile import Reptile
from metashot.training.devices import Devices
from metashot.training.meta_training import MetaTraining
from metashot.training.pretraining import Pretraining

ONLY = flags.DEFINE_string("only", "", "Analyse only the presets whose name contains this.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_PRETRAINING_CLASSES = {"imagenet900": 900, "places2": 365}


def _row_shape(settings: RunSettings) -> tuple[int, ...]:
    if isinstance(settings, RamlSettings):
        return (128 if settings.dataset == "glyphs" else 2048,)
    if size := settings.data_options.get("image_size"):
        return size, size, 1 if settings.dataset in ("omniglot", "glyphs") else 3
    return (196 if settings.dataset == "glyphs_features" else 640,)


def _blank(settings: RunSettings) -> Dataset:
    shape, classes = _row_shape(settings), _PRETRAINING_CLASSES.get(settings.dataset, 64)

    def split(name: str, level: int) -> LabelledSet:
        rows = np.full((20, *shape), level, np.uint8 if len(shape) > 1 else np.float32)
        names = tuple(f"{name}{number}" for number in range(classes))
        return LabelledSet(rows, names, np.full(classes, 20), np.tile(np.arange(20), classes), "blank")

    return Dataset("blank", {"train": split("train", 0), "val": split("val", 1)}, "blank")


def _step(settings: RunSettings) -> tuple[Program, int]:
    """A program, and how often a step runs it. XLA counts a loop's body once, so Reptile's is one inner step."""
    assert isinstance(settings, Settings | PretrainSettings)
    kind: Any = MetaTraining if isinstance(settings, Settings) else Pretraining
    job = kind(settings, _blank(settings), Devices("gpu"))
    batch = next(iter(job.batches(0)))
    if not isinstance(settings, ReptileSettings):
        return lower(job, lambda *parts: job.take_step(type(batch)(*parts)), *batch, trains=True), 1
    learner: Reptile = job.learner

    def inner_step(rows: tf.Tensor, labels: tf.Tensor) -> Mapping[str, tf.Tensor]:
        stepped = learner.inner_step(learner.inner_start(), rows, labels)
        return {str(number): tensor for number, tensor in enumerate(tf.nest.flatten(stepped))}

    rows, labels = (part[0, : settings.inner_batch] for part in batch[:2])
    return lower(job, inner_step, rows, labels), settings.inner_steps * settings.batch_size


def analyse(settings: RunSettings) -> dict[str, float]:
    program, repeats = _step(settings)
    executable = compile_program(program.text)
    memory = executable.get_compiled_memory_stats()
    peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    return {
        "gflop": repeats * executable.cost_analysis()["flops"] / 1e9,
        "gb": (peak - memory.alias_size_in_bytes) / 1e9,
    }


def main(_: list[str]) -> None:
    print("| preset | GFLOP a step | peak, GB |\n|---|---|---|")
    measured, known = {}, dict[str, dict[str, float]]()
    for name, settings in ALL_PRESETS.items():
        if ONLY.value in name:
            # A rate or a weight changes the arithmetic only by being 0.
            sizes = [bool(value) if isinstance(value, float) else value for value in astuple(settings)]
            same_step = repr((settings.method, sizes)).replace("tiered_features", "mini_features")
            measured[name] = known[same_step] = known.get(same_step) or analyse(settings)
            print("| {} | {gflop:,.1f} | {gb:.2f} |".format(name, **measured[name]), flush=True)
            if JSON.value:
                write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
