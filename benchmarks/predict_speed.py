"""Real `metashot predict` processes, offline, on made-up photos: large ones, a few more, and many. Linux only."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks.processes import gigabytes
from benchmarks.rows import Row, record
from metashot.backbones.public import DEFAULT as DEFAULT_BACKBONE
from metashot.inputs.backbones import open_backbone

PARTS = flags.DEFINE_list("parts", ["large", "loop", "many"], "What to measure.")
MANY_BACKBONE = flags.DEFINE_string("many_backbone", DEFAULT_BACKBONE, "A small one makes 10,000 queries quick.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_LARGE, _SMALL = (4000, 3000), (500, 375)


def _jpeg(seed: int, size: tuple[int, int]) -> bytes:
    """Makes a JPEG with grain, so that the file is as large, and as slow to decode, as a phone's."""
    random = np.random.default_rng(seed)
    scene = np.asarray(Image.fromarray(random.integers(232, size=(9, 12, 3), dtype=np.uint8)).resize(size))
    file = io.BytesIO()
    Image.fromarray(scene.clip(0, 231) + random.integers(24, size=(*size[::-1], 1), dtype=np.uint8)).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def _write_photos(root: Path, queries: int, size: tuple[int, int]) -> Path:
    """Writes a job's photos. Each differs in its last bytes, so that none is found in the cache."""
    jpegs = [_jpeg(seed, size) for seed in range(25)]
    paths = [root / f"support/{number // 5}/{number}.jpg" for number in range(25)]
    for number, path in enumerate(paths + [root / f"query/{number}.jpg" for number in range(queries)]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpegs[number % 25] + str(number).encode())
    return root


def _predict(root: Path, backbone: str, *options: str) -> Row:
    """Runs the command with a cache that belongs to `root`."""
    if not (stored := root / "backbone.npz").exists():
        open_backbone(backbone).save(stored)
    command = [sys.executable, "-m", "metashot", "predict", *options, "--nowhole_frame", f"--backbone={stored}"]
    variables = os.environ | {
        "METASHOT_CACHE": str(root / "cache"),
        "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
    }
    started, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(command, cwd=root, env=variables, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = gigabytes(process.pid).get("VmHWM", peak)
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return {"backbone": backbone, "seconds": time.perf_counter() - started, "peak_gb": peak}


def _label(root: Path, backbone: str, queries: int, size: tuple[int, int]) -> Row:
    options = "--support=support", "--query=query", "--csv=labels.csv", "--report=report.html"
    measured = _predict(_write_photos(root, queries, size), backbone, *options)
    return {"queries": queries, **measured, "report_mb": (root / "report.html").stat().st_size / 1e6}


def large(folder: Path) -> Iterator[Row]:
    yield {"work": "12 megapixels", **_label(folder, DEFAULT_BACKBONE, 100, _LARGE)}


def many(folder: Path) -> Iterator[Row]:
    for queries in (1_000, 10_000):
        yield {"work": "many", **_label(folder / str(queries), MANY_BACKBONE.value, queries, _SMALL)}


def loop(folder: Path) -> Iterator[Row]:
    """Times 52 classes, and then one more."""
    for number in range(265):
        path = folder / ("support" if number < 260 else "more") / f"{number // 5}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_jpeg(number, _SMALL))
    yield {"work": "260 photos", **_predict(folder, DEFAULT_BACKBONE, "--support=support")}
    yield {"work": "and five more", **_predict(folder, DEFAULT_BACKBONE, "--support=support", "--support=more")}


def _measure(part: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from {"large": large, "loop": loop, "many": many}[part](Path(folder))


def main(_: list[str]) -> None:
    record((row for part in PARTS.value for row in _measure(part)), JSON.value)


if __name__ == "__main__":
    app.run(main)
