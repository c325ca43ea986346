"""Each backbone's exports in processes of their own: their labels beside the command's, speed and size. Linux only."""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.rows import Row, record
from metashot.backbones.public import ACCURATE, DEFAULT, SMALL
from metashot.data.lists.photo_folders import labelled_photos

GROCERY = flags.DEFINE_string("grocery", None, "The groceries' folder, with train and test.", required=True)
ONNX = flags.DEFINE_string("onnx_python", sys.executable, "A Python that has ONNX Runtime, NumPy and Pillow.")
LITERT = flags.DEFINE_string("litert_python", sys.executable, "A Python that has LiteRT, NumPy and Pillow.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_ROOT = Path(__file__).resolve().parents[1]
_EVERY = 8  # of the test photos


def _predict(*options: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "metashot", "predict", *options, "--nowhole_frame"],
        cwd=_ROOT,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def _serve(python: str, model: Path, expected: dict[str, str]) -> Row:
    started = time.time()
    output = subprocess.check_output([python, Path(__file__).with_name("serve_photos.py"), model, *expected])
    served = [json.loads(line) for line in output.splitlines()]
    return {
        "photos": len(served),
        "same_label": 100 * float(np.mean([one["label"] for one in served] == np.array(list(expected.values())))),
        "first_label_seconds": served[0]["at"] - started,
        "photos_a_second": (len(served) - 1) / (served[-1]["at"] - served[0]["at"]),
        "peak_mb": served[-1]["peak_mb"],
        "size_mb": sum(path.stat().st_size for path in (model, *model.rglob("*")) if path.is_file()) / 1e6,
    }


def _labels(path: Path, most: int | None = None) -> dict[str, str]:
    return {row["path"]: row["label"] for row in list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))[:most]}


def _measure(folder: Path) -> Iterator[Row]:
    for split, part in (("train", slice(0, None, 2)), ("test", slice(0, None, _EVERY))):
        listing = labelled_photos(Path(GROCERY.value, split), leaves=True)
        for picture, label in zip(listing.pictures[part], listing.labels[part], strict=True):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(picture.name, folder / split / label)
    labels, saved, onnx, lite = (folder / name for name in ("labels.csv", "saved", "model.onnx", "model.tflite"))
    for backbone in (DEFAULT, SMALL, ACCURATE):
        photos = f"--support={folder / 'train'}", f"--query={folder / 'test'}", f"--csv={labels}"
        _predict(
            *photos,
            f"--backbone={backbone}",
            "--reject=0.05",
            f"--export={saved}",
            f"--onnx={onnx}",
            f"--tflite={lite}",
        )
        for name, python, model in (("ONNX", ONNX.value, onnx), ("LiteRT", LITERT.value, lite)):
            yield {"backbone": backbone, "format": name, **_serve(python, model, _labels(labels))}
        yield {"backbone": backbone, "format": "SavedModel", **_serve(sys.executable, saved, _labels(labels, 10))}


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value)


if __name__ == "__main__":
    app.run(main)
