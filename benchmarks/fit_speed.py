"""Keras's `fit` beside the loop of `train.py`, in steps a second of the papers' presets on made-up data."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
from absl import app, flags

import metashot
from benchmarks.made_up import write_features
from benchmarks.rows import Row, record
from metashot.presets.catalogue import PRESETS
from metashot.training.meta_training import MetaTraining
from metashot.utils.runtime import keep_freed_memory

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_STEPS = {"awgim_mini_1shot": 10, "aml_omniglot_5way_1shot": 10, "raml_mini_1shot": 100}
_WARM = 3  # the first steps compile


def _rate(moments: list[float]) -> float:
    return float(1 / statistics.median(np.diff(moments[_WARM:])))


def _by_train(preset: str, settings: dict[str, Any], workdir: Path) -> float:
    moments = []
    run = MetaTraining.take_step

    def timed(*arguments: Any) -> Any:
        moments.append(time.perf_counter())
        return run(*arguments)

    with mock.patch.object(MetaTraining, "take_step", timed):
        metashot.train(preset, steps=_STEPS[preset], settings=settings, workdir=workdir)
    return _rate(moments)


def _by_fit(preset: str, settings: dict[str, Any]) -> float:
    moments = []
    model = metashot.build(preset, settings=settings)
    model.compile()
    reading = {"image_size": PRESETS[preset].image_size} if settings["dataset"] == "glyphs" else {}
    batches = metashot.episodes(settings["dataset"], batch_size=PRESETS[preset].batch_size, settings=reading)
    timer = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: moments.append(time.perf_counter()))
    model.fit(batches, steps_per_epoch=_STEPS[preset], callbacks=[timer], verbose=0)
    return _rate(moments)


def _measure(folder: Path) -> Iterator[Row]:
    datasets = {
        "awgim_mini_1shot": str(write_features(folder / "narrow.npz", 100, 40, 640)),
        "aml_omniglot_5way_1shot": "glyphs",
        "raml_mini_1shot": str(write_features(folder / "wide.npz", 100, 40, 2048)),
    }
    for preset, dataset in datasets.items():
        settings = {"dataset": dataset, "validation_tasks": 4}
        train = _by_train(preset, settings, folder / preset)
        fit = _by_fit(preset, settings)
        yield {"preset": preset, "train": train, "fit": fit, "ratio": fit / train}


def main(_: list[str]) -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value, steps=_STEPS)


if __name__ == "__main__":
    app.run(main)
