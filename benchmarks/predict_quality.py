"""How accurate `metashot predict` is on few-shot tasks, and whether what it says of itself is true.

Each task's queries are all the other images of its classes, up to 100 each.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags
from scipy.special import softmax
from sklearn.preprocessing import normalize

from benchmarks.calibration import calibration_error
from metashot.classifier.fit.assessment import assess
from metashot.classifier.fit.model import Model, open_model
from metashot.classifier.fit.reading import Photo, read_photos
from metashot.classifier.photos.duplicates import find_copies
from metashot.data.extraction import source_pictures
from metashot.data.labelled import LabelledSet
from metashot.data.leaks import leak_caveats
from metashot.data.sampling import TaskSampler
from metashot.data.tasks import TaskShape
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.settings import RunSettings
from metashot.utils import environment
from metashot.utils.files import write_json
from metashot.utils.statistics import mean_and_ci95

IMAGES = flags.DEFINE_string("images", None, "A data set's folder, as for `metashot embed`.", required=True)
SPLIT = flags.DEFINE_string("split", "val", "Choose settings on val; run test once.")
BACKBONE = flags.DEFINE_string("backbone", None, "Default: that of `metashot predict`.")
SHOTS = flags.DEFINE_list("shots", ["1", "5"], "Support photos a class.")
TASKS = flags.DEFINE_integer("tasks", 600, "Five-way tasks at each shot.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_WAY = 5


def _task(
    model: Model, features: LabelledSet, thumbnails: list[bytes], numbers: np.ndarray, shot: int
) -> dict[str, Any]:
    """Scores one task. `numbers` [way, shot + queries] are rows of `features`."""
    support, query = numbers[:, :shot].ravel(), numbers[:, shot:].ravel()
    labels, truth = (np.repeat(np.arange(_WAY), len(part) // _WAY) for part in (support, query))
    rows, queries = features.rows[support], features.rows[query]
    found = assess(model.head, rows, labels, find_copies([thumbnails[number] for number in support]))
    chances = softmax(found.sharpness * model.head(rows, labels)(tf.constant(queries)).numpy(), 1)
    centroids = normalize(normalize(rows).reshape(_WAY, shot, -1).mean(1))
    correct = chances.argmax(1) == truth
    measured = {"confidence": chances.max(1), "correct": correct, "accuracy": 100 * correct.mean()}
    measured["centroid"] = 100 * np.mean((queries @ centroids.T).argmax(1) == truth)
    if found.score:
        low, high = found.score.interval
        # One query of the second class joins the first, to see whether it is noticed.
        planted = assess(model.head, np.vstack([rows, queries[truth == 1][:1]]), np.append(labels, 0), {})
        measured |= {
            "estimate": found.score.accuracy,
            "interval_covers": 100 * (low <= measured["accuracy"] <= high),
            "interval_width": high - low,
            "right_labels_doubted": 100 * len(found.suspects) / len(labels),
            "wrong_labels_found": 100 * any(suspect.photo == len(labels) for suspect in planted.suspects),
        }
    return measured


def measure(model: Model, features: LabelledSet, thumbnails: list[bytes], shot: int) -> dict[str, Any]:
    shape = TaskShape(_WAY, shot, min(int(features.counts.min()) - shot, 100))
    draws = TaskSampler([features], shape, 0, SPLIT.value)(tf.range(TASKS.value, dtype=tf.int64)).rows.numpy()
    tasks = [_task(model, features, thumbnails, numbers, shot) for numbers in draws]
    columns = {name: np.array([task[name] for task in tasks if name in task]) for name in tasks[0]}
    error = calibration_error(columns.pop("confidence").ravel(), columns.pop("correct").ravel())
    difference, difference_ci95 = mean_and_ci95(columns["accuracy"] - columns["centroid"])
    return {
        **shape._asdict(),
        **{name: float(column.mean()) for name, column in columns.items()},
        "ci95": mean_and_ci95(columns["accuracy"])[1],
        "over_centroid": difference,
        "over_centroid_ci95": difference_ci95,
        "calibration_error": error,
    }


def main(_: list[str]) -> None:
    model = open_model(BACKBONE.value, None, whole_frame=False)
    assert model.backbone
    dataset = read_inputs(resolve_data(RunSettings(dataset="folder"), IMAGES.value), model.backbone).files
    images = dataset.splits[SPLIT.value]
    photos = [photo for photo in read_photos(model, list(source_pictures(images))) if isinstance(photo, Photo)]
    rows, thumbnails = np.array([photo.row for photo in photos]), [photo.thumbnail for photo in photos]
    features = replace(images, rows=rows, order=np.arange(len(rows)), quarter_turns=False)
    leaks = leak_caveats(model.backbone.history.seen, images, SPLIT.value, "extractor")
    caveats = [*model.caveats, *(one.text for one in leaks)]
    print(f"{model}, on the {SPLIT.value} classes", *caveats, sep="\nNote: ")
    measured = []
    for shot in map(int, SHOTS.value):
        measured.append(measure(model, features, thumbnails, shot))
        print(", ".join(f"{name} {value:.4g}" for name, value in measured[-1].items()), flush=True)
    if JSON.value:
        data = {"name": Path(IMAGES.value).name, **dataset.provenance()["splits"][SPLIT.value]}
        protocol = {"model": str(model), "caveats": caveats, "data": data, "split": SPLIT.value, "tasks": TASKS.value}
        write_json(Path(JSON.value), {"format_version": 1, **protocol, "measured": measured, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
