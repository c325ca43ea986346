"""Tiny image sets in each file form."""

import io
import pickle
import zlib

import numpy as np
from PIL import Image

from metashot.data.benchmarks import standard_classes
from metashot.data.catalogue import load_dataset
from metashot.data.labelled import SPLITS
from metashot.data.spec import DataSpec

CLASSES = {split: standard_classes("miniImageNet", split)[:3] for split in SPLITS}
CHARACTERS = {split: standard_classes("Omniglot", split)[:3] for split in SPLITS}


def load(name, root, image_size=16, split_seed=0):
    return load_dataset(DataSpec(name, root, image_size=image_size, split_seed=split_seed))


def content(dataset):
    return {
        name: (split.classes, np.concatenate(list(split.rows_by_class())).tobytes())
        for name, split in dataset.splits.items()
    }


def images(name, count=11):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(count, 16, 16, 3), dtype=np.uint8)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else pickle.dumps(data, 2))


def write_classes(folder, names, count=11):
    for name in names:
        for number, pixels in enumerate(images(name, count)):
            write(folder / name / f"{name}_{number}.png", png(pixels))
    return folder


def write_split_folders(folder):
    for split, names in CLASSES.items():
        write_classes(folder / split, names)
    return folder


def write_csv_lists(folder, restyle=lambda text: text):
    for split, names in CLASSES.items():
        rows = ["filename,label"]
        for name in names:
            for number, pixels in enumerate(images(name)):
                write(folder / "images" / f"{name}_{number}.png", png(pixels))
                rows.insert(1, f"{name}_{number}.png,{name}")
        write(folder / f"{split}.csv", restyle("\n".join(rows) + "\n").encode())
    return folder


def _stacked(split):
    return np.concatenate([images(name) for name in CLASSES[split]]), np.repeat(range(3), 11)


def write_cache_pickles(folder):
    for split, spelling in zip(SPLITS, ("train", "validation", "test"), strict=True):
        pixels, labels = _stacked(split)
        rows = {name: np.flatnonzero(labels == label).tolist() for label, name in enumerate(CLASSES[split])}
        write(folder / f"mini-imagenet-cache-{spelling}.pkl", {"image_data": pixels, "class_dict": rows})
    return folder


def write_category_pickles(folder):
    parts = {"train_phase_train": "train", "train_phase_val": "train", "train_phase_test": "train"}
    for part, split in (parts | {"val": "val", "test": "test"}).items():
        pixels, labels = _stacked(split)
        names = {name.encode(): 64 + label for label, name in enumerate(CLASSES[split])}
        fields = {b"data": pixels, b"labels": (64 + labels).tolist(), b"catname2label": names}
        write(folder / f"miniImageNet_category_split_{part}.pickle", fields)
    return folder


def write_png_pickles(folder):
    for split in SPLITS:
        pixels, labels = _stacked(split)
        write(folder / f"{split}_images_png.pkl", [np.frombuffer(png(image), np.uint8)[:, None] for image in pixels])
        write(folder / f"{split}_labels.pkl", {b"label_specific": labels})
    return folder


def write_omniglot(folder):
    """Dark strokes on white. As in the real one, the two parts are not the few-shot splits."""
    for label, name in enumerate(name for names in CHARACTERS.values() for name in names):
        part = "images_background" if label < 4 else "images_evaluation"
        for number in range(4):
            ink = np.random.default_rng([label, number]).random((15, 15)) < 0.1
            write(folder / part / name / f"{label + 1:04d}_{number + 1:02d}.png", png(~ink.repeat(7, 0).repeat(7, 1)))
    return folder
