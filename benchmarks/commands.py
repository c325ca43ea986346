"""Whole commands, as a user waits for them, in units of the time that importing TensorFlow and Keras takes.

It needs Omniglot, CIFAR-FS, EuroSAT and miniImageNet's embeddings in METASHOT_DATA.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from absl import app, flags

from metashot.data.locations import default_data_root
from metashot.utils import environment
from metashot.utils.files import write_json

ROUNDS = flags.DEFINE_integer("rounds", 3, "Timings of each command; the median is reported.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_CHECKOUT = Path(__file__).resolve().parents[1]
_IMPORT = "importing TensorFlow and Keras"
_IMPORTS = "import tensorflow, keras"
_AML = "evaluate --ckpt=aml"
_PROTONET = "evaluate --ckpt=protonet"
_CENTROID = "evaluate --method=centroid --backbone=trained://conv4_mini --dataset=cifar_fs"
_PREDICT = "predict --support=support --query=query"


class Command(NamedTuple):
    line: str
    limit: float | None = None  # in units
    has_empty_cache: bool = False
    threads: int | None = None  # that share one operation


COMMANDS = {
    "evaluating AML on Omniglot, with an empty cache": Command(_AML, 3.3, has_empty_cache=True),
    "the same again": Command(_AML, 2.3),
    "the same, with one thread for each operation": Command(_AML, threads=1),
    "one step of AWGIM, with its validation": Command("train --config=awgim_mini_1shot --steps=1", 2.4),
    "ProtoNet on CIFAR-FS, 2,000 tasks": Command(f"{_PROTONET} --tasks=2000", 1.7),
    "ProtoNet, 600 tasks": Command(f"{_PROTONET} --tasks=600 --json=protonet.json"),
    "ProtoNet, 6,000 tasks": Command(f"{_PROTONET} --tasks=6000"),
    "the centroid on CIFAR-FS, 600 tasks": Command(f"{_CENTROID} --tasks=600 --json=centroid.json"),
    "the centroid, 6,000 tasks": Command(f"{_CENTROID} --tasks=6000"),
    "comparing two result files": Command("compare protonet.json centroid.json"),
    "labelling 10 cached photos by 100, with DINOv2": Command(_PREDICT),
}


def _seconds(arguments: list[str], folder: Path, cache: str = "cache", threads: int | None = None) -> float:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling TensorFlow's source each time would swell the unit
    variables |= {"METASHOT_CACHE": str(folder / cache), "PYTHONPATH": str(_CHECKOUT)}
    if threads:
        variables["TF_NUM_INTRAOP_THREADS"] = str(threads)
    started = time.perf_counter()
    finished = subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return time.perf_counter() - started


def _run(line: str, folder: Path, cache: str = "cache", threads: int | None = None) -> float:
    return _seconds(["-m", "metashot", *line.split()], folder, cache, threads)


def _prepare(folder: Path) -> None:
    """Makes the inputs and fills the caches, so that no timing pays for them unless it is meant to."""
    tiles = sorted((default_data_root() / "eurosat").rglob("*.jpg"))
    for name, chosen in (("support", tiles[::20]), ("query", tiles[1::200])):
        for tile in chosen:
            (folder / name / tile.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(tile, folder / name / tile.parent.name)
    changes = "--set=dataset=cifar_fs --set=image_size=32 --set=validation_tasks=2"
    _run(f"train --config=protonet_mini_1shot --steps=1 --workdir=protonet {changes}", folder)
    # The limits are for the network with plain pooling, and the shipped one pads.
    _run("train --config=aml_omniglot_5way_1shot_cpu --steps=1 --workdir=aml --set=validation_tasks=2", folder)
    for line in (_PROTONET, _CENTROID, _PREDICT):
        _run(line, folder)


def _measure(folder: Path) -> dict[str, float]:
    """Times each command. The commands take turns, so that drift touches all alike."""
    _prepare(folder)
    _seconds(["-c", _IMPORTS], folder)
    samples: dict[str, list[float]] = {name: [] for name in (_IMPORT, *COMMANDS)}
    for _ in range(ROUNDS.value):
        samples[_IMPORT] += [_seconds(["-c", _IMPORTS], folder) for _ in range(2)]
        for name, command in COMMANDS.items():
            shutil.rmtree(folder / "runs", ignore_errors=True)
            cache = "cache of AML" if command.line == _AML else "cache"
            if command.has_empty_cache:
                shutil.rmtree(folder / cache, ignore_errors=True)
            samples[name].append(_run(command.line, folder, cache, command.threads))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = _measure(Path(folder))
    unit = seconds.pop(_IMPORT)
    print(f"{environment.hardware()}. A unit is {unit:.1f} s.\n")
    print("| command | seconds | units | at most |\n" + "|---" * 4 + "|")
    measured = []
    for name, command in COMMANDS.items():
        units = seconds[name] / unit
        measured.append(
            {"name": name, "line": command.line, "seconds": seconds[name], "units": units, "limit": command.limit}
        )
        print(f"| {name} | {seconds[name]:.1f} | {units:.2f} | {command.limit or ''} |")
    if JSON.value:
        content = {"format_version": 1, "unit_seconds": unit, "measured": measured, **environment.describe()}
        write_json(Path(JSON.value), content)


if __name__ == "__main__":
    app.run(main)
