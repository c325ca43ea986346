"""Made-up inputs in the forms that users bring."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

Sizes = tuple[Sequence[int], Sequence[int]]  # a task's support rows and queries, for each class


def write_features(path: Path, classes: int, rows: int, width: int) -> Path:
    """Writes `rows` non-negative features a class. A fifth of the classes are val, and two fifths are test."""
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(classes), rows)
    features = random.standard_normal((len(labels), width), np.float32)
    features += 0.3 * random.standard_normal((classes, width), np.float32)[labels]
    split = np.array(["train", "train", "val", "test", "test"])[labels % 5]
    np.savez(path, features=np.maximum(features, 0), labels=labels, split=split, trained_on=np.zeros(0, int))
    return path


def write_tasks(path: Path, sizes: Sequence[Sizes], classes: int, rows: int) -> Path:
    """Writes tasks of these sizes from the test classes of `write_features`."""
    random = np.random.default_rng(0)
    tested = [label for label in range(classes) if label % 5 >= 3]
    tasks = []
    for shots, queries in sizes:
        task: dict[str, dict[str, list[int]]] = {"support": {}, "query": {}}
        for label, shot, query in zip(random.choice(tested, len(shots), replace=False), shots, queries, strict=True):
            numbers = (label * rows + random.permutation(rows)).tolist()
            task["support"][str(label)] = numbers[:shot]
            task["query"][str(label)] = numbers[shot : shot + query]
        tasks.append(task)
    path.write_text(json.dumps({"tasks": tasks}))
    return path


def write_photos(folder: Path, classes: int, photos: int, side: int) -> list[Path]:
    """Writes class folders of smooth JPEG pictures."""
    random = np.random.default_rng(0)
    paths = []
    for label in range(classes):
        (folder / f"class {label}").mkdir(parents=True)
        pattern = random.integers(128, size=(6, 6, 3))
        for number in range(photos):
            paths.append(folder / f"class {label}" / f"{number}.jpg")
            coarse = (pattern + random.integers(128, size=pattern.shape)).astype(np.uint8)
            Image.fromarray(coarse).resize((side, side * 3 // 4), Image.Resampling.BICUBIC).save(paths[-1])
    return paths
