"""Memory and start-up time of real processes, on made-up data of the benchmarks' sizes. Linux only."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks.processes import gigabytes
from metashot.data.benchmarks import standard_classes
from metashot.data.labelled import SPLITS
from metashot.presets.catalogue import PRETRAINING_PRESETS
from metashot.utils import environment
from metashot.utils.files import write_json

PARTS = flags.DEFINE_list("parts", ["features", "images", "scaling", "backbones"], "What to measure.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
Row = dict[str, Any]


def _metashot(root: Path, *arguments: str) -> "subprocess.Popen[str]":
    data_flag = "images" if arguments[0] == "embed" else "data_dir"
    command = [sys.executable, "-m", "metashot", *arguments, f"--{data_flag}={root}"]
    variables = os.environ | {"METASHOT_CACHE": str(root.parent / "cache")}
    return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def _train(name: str, root: Path, preset: str, steps: int, keep_in: Path | None = None) -> Row:
    """Measures a short run, with a validation and a save.

    Private memory leaves out the mapped cache, which the system may drop.
    """
    with tempfile.TemporaryDirectory() as workdir:
        started = time.perf_counter()
        options = [f"--config={preset}", f"--workdir={keep_in or workdir}", f"--steps={steps}"]
        command = "pretrain" if preset in PRETRAINING_PRESETS else "train"
        process, lines = _metashot(root, command, *options, "--set=validation_tasks=4"), list[str]()
        threading.Thread(target=lines.extend, args=[process.stderr], daemon=True).start()
        ready, first_step, peak, private = None, None, 0.0, []
        while process.poll() is None:
            if ready is None and any(line.startswith("Starting") for line in lines):
                ready = time.perf_counter() - started
            if first_step is None and any(line.startswith("step 1/") for line in lines):
                first_step = time.perf_counter() - started
            if memory := gigabytes(process.pid):
                peak = memory["VmHWM"]
                if first_step and not any(line.startswith(f"step {steps}/") for line in lines):
                    private.append(memory["RssAnon"])
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("".join(lines))
    early, late = (float(half.max()) for half in np.array_split(private, 2))
    return {
        "run": name,
        "steps": steps,
        "first_step_s": [ready, first_step],
        "peak_gb": peak,
        "private_gb": [early, late],
    }


def _embed(name: str, root: Path, backbone: Path) -> Row:
    process = _metashot(root, "embed", f"--backbone={backbone}", f"--out={backbone}-features")
    lines, samples = list[str](), []
    threading.Thread(target=lines.extend, args=[process.stderr], daemon=True).start()
    while process.poll() is None:
        if memory := gigabytes(process.pid):
            samples.append(memory)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit("".join(lines))
    halves = np.array_split([sample["RssAnon"] for sample in samples], 2)
    return {"run": name, "peak_gb": samples[-1]["VmHWM"], "private_gb": [float(half.max()) for half in halves]}


def _write_features(root: Path, benchmark: str, rows: Sequence[int], protocol: int) -> Path:
    root.mkdir()
    for split, count in zip(SPLITS, rows, strict=True):
        classes = standard_classes(benchmark, split)
        keys = np.array([f"{row}-{classes[row % len(classes)]}-{row}.JPEG" for row in range(count)])
        features = np.random.default_rng(count).random((count, 640), np.float32)
        with (root / f"{split}_embeddings.pkl").open("wb") as file:
            pickle.dump({"embeddings": features, "keys": keys}, file, protocol)
    return root


def _write_images(root: Path, benchmark: str, per_class: int, size: int) -> Path:
    random = np.random.default_rng(0)
    for split in SPLITS:
        for name in standard_classes(benchmark, split):
            folder = root / name if benchmark == "Omniglot" else root / split / name
            folder.mkdir(parents=True)
            encoded = io.BytesIO()
            blocks = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
            blocks.resize((size, size)).save(encoded, "JPEG")
            for number in range(per_class):
                (folder / f"{number}.jpg").write_bytes(encoded.getvalue())
    return root


def _build_cache(root: Path, preset: str) -> float:
    """Times the decoding, less a start that finds the cache."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        _metashot(root, "prepare", f"--config={preset}").communicate()
        seconds.append(time.perf_counter() - started)
    return seconds[0] - seconds[1]


def features(folder: Path) -> Iterator[Row]:
    mini = _write_features(folder / "mini", "miniImageNet", [38_400, 9_600, 12_000], protocol=4)
    yield _train("awgim_mini_1shot", mini, "awgim_mini_1shot", 12)
    yield _train("awgim_mini_5shot", mini, "awgim_mini_5shot", 6)
    for protocol in (4, 2):
        tiered = _write_features(folder / f"{protocol}", "tieredImageNet", [448_695, 124_261, 206_209], protocol)
        yield _train(f"awgim_tiered_1shot, pickle protocol {protocol}", tiered, "awgim_tiered_1shot", 4)


def images(folder: Path) -> Iterator[Row]:
    """Measures the presets with the largest tasks and the most inner steps."""
    omniglot = _write_images(folder / "omniglot", "Omniglot", 20, 28)
    mini = _write_images(folder / "mini", "miniImageNet", 60, 84)
    for root, preset, steps in (
        (omniglot, "aml_omniglot_5way_1shot", 6),
        (omniglot, "aml_omniglot_20way_5shot", 3),
        (mini, "aml_mini_5shot", 4),
        (mini, "aml_maml_mini_5shot", 3),
    ):
        _build_cache(root, preset)
        yield _train(preset, root, preset, steps)


def scaling(folder: Path) -> Iterator[Row]:
    for per_class in (60, 600):
        root = _write_images(folder / f"{per_class}", "miniImageNet", per_class, 84)
        seconds = _build_cache(root, "aml_mini_1shot")
        yield _train(f"aml_mini_1shot, {100 * per_class:,} images", root, "aml_mini_1shot", 6) | {"cache_s": seconds}


def backbones(folder: Path) -> Iterator[Row]:
    for per_class in (30, 300):
        root, run = _write_images(folder / f"{per_class}", "miniImageNet", per_class, 84), folder / f"run{per_class}"
        yield _train(f"conv4_mini, {100 * per_class:,} images", root, "conv4_mini", 8, keep_in=run)
        yield _embed(f"embed, {100 * per_class:,} images", root, run)


_PARTS_BY_NAME = {part.__name__: part for part in (features, images, scaling, backbones)}


def main(_: list[str]) -> None:
    print(f"{environment.hardware()}\n")
    print("| run | steps | first step begun, done, s | peak, GB | private in each half, GB | building the cache, s |")
    print("|---" * 6 + "|")
    measured = []
    for part in PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            for row in _PARTS_BY_NAME[part](Path(folder)):
                measured.append(row)
                private = ", ".join(f"{half:.2f}" for half in row["private_gb"])
                first_step = ", ".join(f"{seconds:.0f}" for seconds in row.get("first_step_s", []))
                cache = f"{row['cache_s']:.1f}" if "cache_s" in row else ""
                cells = [row["run"], row.get("steps", ""), first_step, f"{row['peak_gb']:.2f}", private, cache]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    if JSON.value:
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
