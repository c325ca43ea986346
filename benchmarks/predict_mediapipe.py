"""How often MediaPipe's `ImageClassifier` gives the command's label, on groceries that the support lacks."""

import csv
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from absl import app, flags

from benchmarks.photo_domains import SHOTS, paths_by_class
from benchmarks.rows import Row, record
from metashot.backbones.public import DEFAULT, SMALL

PYTHON = flags.DEFINE_string(
    "mediapipe_python", None, "A Python that has MediaPipe and Pillow, and no metashot.", required=True
)
BACKBONES = flags.DEFINE_list("backbones", [DEFAULT, SMALL], "Those to export.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_EVERY = 8  # of the test photos
_SERVE = """
import sys
import mediapipe as mp
import numpy as np
from PIL import Image
from mediapipe.tasks.python.vision import ImageClassifier

with ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    for photo in sys.argv[2:]:
        image = mp.Image(mp.ImageFormat.SRGB, np.array(Image.open(photo).convert('RGB')))
        print(classifier.classify(image).classifications[0].categories[0].category_name)
"""


def _measure(folder: Path) -> Iterator[Row]:
    with (folder / "support.csv").open("w", newline="") as file:
        photos = (path for own in paths_by_class("grocery/train", slice(SHOTS)) for path in own)
        csv.writer(file).writerows([("path", "label"), *((path, path.parent.name) for path in photos)])
    (folder / "queries").mkdir()
    for path in [path for own in paths_by_class("grocery/test", slice(None)) for path in own][::_EVERY]:
        shutil.copy(path, folder / "queries")
    labels, model = folder / "labels.csv", folder / "model.tflite"
    for backbone in BACKBONES.value:
        inputs = f"--support={folder / 'support.csv'}", f"--query={folder / 'queries'}", f"--backbone={backbone}"
        command = [sys.executable, "-m", "metashot", "predict", *inputs, "--reject=0.05"]
        subprocess.run([*command, f"--csv={labels}", f"--mediapipe={model}"], check=True, stdout=subprocess.DEVNULL)
        ours = {row["path"]: row["label"] for row in csv.DictReader(labels.read_text("utf-8-sig").splitlines())}
        theirs = subprocess.check_output([PYTHON.value, "-c", _SERVE, model, *ours], text=True).splitlines()
        same = sum(one == other for one, other in zip(ours.values(), theirs, strict=True))
        yield {"backbone": backbone, "photos": len(ours), "same_label": same, "size_mb": model.stat().st_size / 1e6}


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value)


if __name__ == "__main__":
    app.run(main)
