"""The default classifier's exports with 8-bit weights, beside the full ones: size, speed, and accuracy on groceries."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image

import metashot
from benchmarks.rows import Row, record
from benchmarks.timing import median_seconds
from metashot.classifier.export.agreement import onnx_labeller, tflite_labeller
from metashot.data.lists.photo_folders import labelled_photos

GROCERY = flags.DEFINE_string("grocery", None, "The groceries' folder, with train and test.", required=True)
JSON = flags.DEFINE_string("json", None, "Write the figures here.")


def _measure(folder: Path) -> Iterator[Row]:
    train, test = (labelled_photos(Path(GROCERY.value, split), leaves=True) for split in ("train", "test"))
    paths, truths = [picture.name for picture in test.pictures], np.array(test.labels)
    classifier = metashot.Classifier().fit([picture.name for picture in train.pictures[::2]], train.labels[::2])
    full_labels = classifier.predict(paths)
    images = [np.asarray(Image.open(path).convert("RGB"))[None] for path in paths]
    formats = {"ONNX": (classifier.save_onnx, onnx_labeller), "LiteRT": (classifier.save_tflite, tflite_labeller)}
    for name, (save, labeller) in formats.items():
        files = {"float32": folder / f"{name}.full", "int8": folder / f"{name}.int8"}
        for weights, file in files.items():
            save(file, int8=weights == "int8")
        labellers = {weights: labeller(file) for weights, file in files.items()}
        seconds = median_seconds({weights: partial(label, images[0]) for weights, label in labellers.items()}, 5)
        labels = np.array(list(map(labellers["int8"], images)))
        yield {
            "format": name,
            "photos": len(paths),
            "size_mb": {weights: file.stat().st_size / 1e6 for weights, file in files.items()},
            "photos_a_second": {weights: 1 / value for weights, value in seconds.items()},
            "accuracy": {"float32": 100 * np.mean(full_labels == truths), "int8": 100 * np.mean(labels == truths)},
            "same_label": 100 * np.mean(labels == full_labels),
        }


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value)


if __name__ == "__main__":
    app.run(main)
