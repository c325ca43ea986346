"""Real `metashot predict` processes, offline, on made-up photos: large ones, and many. Linux only."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks.processes import gigabytes
from benchmarks.timing import median_seconds
from metashot import Classifier, environment
from metashot.backbones.naming import open_backbone
from metashot.backbones.public import DEFAULT as DEFAULT_BACKBONE
from metashot.files import write_json
from metashot.runtime import keep_freed_memory

PARTS = flags.DEFINE_list("parts", ["large", "rates", "many"], "What to measure.")
MANY_BACKBONE = flags.DEFINE_string("many_backbone", DEFAULT_BACKBONE, "A small one makes 10,000 queries quick.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
Row = dict[str, Any]
_LARGE, _SMALL = (4000, 3000), (500, 375)


def _jpeg(seed: int, size: tuple[int, int]) -> bytes:
    """With grain, so that the file is as large, and as slow to decode, as a phone's."""
    random = np.random.default_rng(seed)
    scene = np.asarray(Image.fromarray(random.integers(232, size=(9, 12, 3), dtype=np.uint8)).resize(size))
    file = io.BytesIO()
    Image.fromarray(scene.clip(0, 231) + random.integers(24, size=(*size[::-1], 1), dtype=np.uint8)).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def _write_photos(root: Path, queries: int, size: tuple[int, int]) -> Path:
    jpegs = [_jpeg(seed, size) for seed in range(25)]
    paths = [root / f"support/{number // 5}/{number}.jpg" for number in range(25)]
    for number, path in enumerate(paths + [root / f"query/{number}.jpg" for number in range(queries)]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpegs[number % 25])
    return root


def _predict(root: Path, backbone: str) -> Row:
    described = str(open_backbone(backbone))  # and cached
    options = ["--support=support", "--query=query", "--csv=labels.csv", "--report=report.html"]
    command = [sys.executable, "-m", "metashot", "predict", *options, f"--backbone={backbone}"]
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    started, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(command, cwd=root, env=variables, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = gigabytes(process.pid).get("VmHWM", peak)
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return {
        "backbone": described,
        "queries": len((root / "labels.csv").read_bytes().splitlines()) - 1,
        "photo_mb": (root / "query/0.jpg").stat().st_size / 1e6,
        "seconds": time.perf_counter() - started,
        "peak_gb": peak,
        "report_mb": (root / "report.html").stat().st_size / 1e6,
    }


def large(folder: Path) -> Iterator[Row]:
    yield {"work": "12 megapixels", **_predict(_write_photos(folder, 100, _LARGE), DEFAULT_BACKBONE)}


def many(folder: Path) -> Iterator[Row]:
    for queries in (1_000, 10_000):
        yield {"work": "many", **_predict(_write_photos(folder / str(queries), queries, _SMALL), MANY_BACKBONE.value)}


def rates(folder: Path) -> Iterator[Row]:
    """Photos a second, once started. The bare backbone is handed decoded pixels, in one batch."""
    count = 20
    small, big = (_write_photos(folder / str(size[0]), count, size) for size in (_SMALL, _LARGE))
    classifier, backbone = Classifier().fit(small / "support"), open_backbone(DEFAULT_BACKBONE)
    pixels = np.zeros((count, backbone.pixels.size, backbone.pixels.size, 3), np.uint8)
    works = {
        "bare backbone": lambda: backbone(pixels),
        "500×375": lambda: classifier.predict(sorted(small.glob("query/*"))),
        "12 megapixels": lambda: classifier.predict(sorted(big.glob("query/*"))),
    }
    yield {"work": "photos a second", **{name: count / seconds for name, seconds in median_seconds(works, 2).items()}}


def main(_: list[str]) -> None:
    keep_freed_memory()
    print(environment.hardware())
    measured = []
    for part in PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            for row in {"large": large, "rates": rates, "many": many}[part](Path(folder)):
                measured.append(row)
                print(
                    ", ".join(f"{k} {round(v, 2) if isinstance(v, float) else v}" for k, v in row.items()), flush=True
                )
    if JSON.value:
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
