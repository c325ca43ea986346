"""The steps of the speed benchmarks in this checkout, beside another checkout's, in turns within one run.

python benchmarks/between_commits.py OTHER_CHECKOUT [RESULT.json]
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

_ROUNDS, _TURN_SECONDS = 7, 0.6
# The kind of work, the preset, its row's shape, and the batch size.
WORKS: dict[str, tuple[str, str, tuple[int, ...], int]] = {
    "AWGIM's step, 1-shot": ("step", "awgim_mini_1shot", (640,), 16),
    "AWGIM's step, 5-shot": ("step", "awgim_mini_5shot", (640,), 4),
    "AWGIM's inference, 1-shot": ("inference", "awgim_mini_1shot", (640,), 64),
    "AWGIM's inference, 5-shot": ("inference", "awgim_mini_5shot", (640,), 32),
    "AML's step, 28×28": ("step", "aml_omniglot_5way_1shot", (28, 28, 1), 4),
    "AML's step, 84×84": ("step", "aml_mini_1shot", (84, 84, 3), 2),
    "RAML's step, 1-shot": ("step", "raml_mini_1shot", (2048,), 4),
    "RAML's step, 5-shot": ("step", "raml_mini_5shot", (2048,), 4),
    "pre-training Conv-4": ("step", "conv4_mini", (84, 84, 3), 32),
    "pre-training ResNet-50": ("step", "resnet50_imagenet900", (84, 84, 3), 4),
    "embedding by Conv-4": ("embedding", "conv4_mini", (84, 84, 3), 32),
}


def _module(name: str, in_first_release: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:  # the other checkout may be of 0.1
        return importlib.import_module(in_first_release)


def _work(kind: str, preset: str, shape: tuple[int, ...], batch_size: int) -> Callable[[], object]:
    """Builds one work to time, with only those imports that both checkouts have."""
    import numpy as np

    from metashot.backbones.backbone import Backbone, History
    from metashot.data.labelled import Dataset, LabelledSet
    from metashot.data.pixels.decoding import PixelFormat
    from metashot.training.meta_training import MetaTraining
    from metashot.training.pretraining import Pretraining

    presets = _module("metashot.presets.catalogue", "metashot.configs.presets").ALL_PRESETS

    def split(seed: int) -> LabelledSet:
        rows = np.random.default_rng(seed).integers(256, size=(320, *shape), dtype=np.uint8)
        classes = tuple(f"{seed} {number}" for number in range(16))
        return LabelledSet(
            rows if len(shape) > 1 else rows / np.float32(255), classes, np.full(16, 20), np.arange(320), ""
        )

    settings, splits = (
        replace(presets[preset], batch_size=batch_size, validation_tasks=64),
        {"train": split(0), "val": split(1)},
    )
    make: Any = Pretraining if settings.method == "pretrain" else MetaTraining
    job = make(settings, Dataset("noise", splits, "noise"))
    if kind == "embedding":
        weights = {weight.path: weight.numpy() for weight in job.model.weights}
        backbone = Backbone({"name": "conv4", "filters": 64}, PixelFormat(84, 3), History("", "", None), weights)
        return lambda: backbone(splits["val"].rows[:batch_size])
    if kind == "inference":
        job.validator = type(job.validator)(job.learner, job._validation, 10**6)
        scores = iter(job.validator)
        return lambda: np.fromiter(scores, float, batch_size)
    steps = job.steps(0)
    return lambda: next(steps)


def _serve() -> None:
    """Answers each line, a work's name, with its seconds a call."""
    _module("metashot.utils.runtime", "metashot.runtime").keep_freed_memory()
    works: dict[str, Callable[[], object]] = {}
    for name in map(str.strip, sys.stdin):
        if name not in works:
            works = {name: _work(*WORKS[name])}
            works[name]()
        calls, started = 0, time.perf_counter()
        while time.perf_counter() - started < _TURN_SECONDS:
            works[name]()
            calls += 1
        print((time.perf_counter() - started) / calls, flush=True)


def _start(checkout: Path) -> "subprocess.Popen[str]":
    environment = os.environ | {"PYTHONPATH": str(checkout), "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONUTF8": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=environment,
    )


def main(other: str, result: str | None = None) -> None:
    from metashot.utils import environment

    def seconds(process: Any, name: str) -> float:
        print(name, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    measured = []
    with _start(Path(__file__).parents[1].absolute()) as ours, _start(Path(other).absolute()) as theirs:
        for name in WORKS:
            ratios = [seconds(theirs, name) / seconds(ours, name) for _ in range(_ROUNDS)]
            measured.append({"work": name, "speed": statistics.median(ratios), "rounds": ratios})
            print(f"{name}: {measured[-1]['speed']:.2f} times the other's speed", flush=True)
    if result:
        commit = subprocess.check_output(["git", "-C", other, "rev-parse", "HEAD"], text=True).strip()
        content = {"format_version": 1, "other": commit, "measured": measured, **environment.describe()}
        Path(result).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else _serve()
