"""The pickles in which miniImageNet and tieredImageNet go round."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..locations import descend
from ..safe_pickle import as_text, load_pickle
from .decoding import Picture
from .folders import find_split_paths, require_all_splits
from .form import ClassPictures, Form

Contents = tuple[Sequence[Any], Mapping[Any, Sequence[int]]]  # images, and each class's rows


def _rows_by_label(labels: Sequence[int], images: Sequence[Any]) -> dict[int, Any]:
    if len(labels) != len(images):
        raise ValueError(f"{len(labels):,} labels for {len(images):,} images")
    numbers = np.asarray(labels)
    return {int(label): np.flatnonzero(numbers == label) for label in np.unique(numbers)}


def _picture(image: Any, name: str) -> Picture:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        return Picture(name, image if image.ndim == 3 else image.tobytes())  # pixels, or a PNG's bytes
    if isinstance(image, bytes):
        return Picture(name, image)
    raise ValueError("its images are neither uint8 arrays nor bytes")


def _form(description: str, files: dict[str, Path], read: Callable[[str], Contents], *more: Path) -> Form:
    def classes() -> Iterator[ClassPictures]:
        for split, path in files.items():
            try:
                images, rows_by_class = read(split)
                for name, rows in rows_by_class.items():
                    pictures = [_picture(images[row], f"{path}/{row}.png") for row in rows]
                    yield ClassPictures(split, as_text(name), pictures)
            except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
                raise DataError(
                    f"{path} does not have the fields of {description} ({error!r}). Download it again."
                ) from None

    return Form(description, [*files.values(), *more], classes)


def cache_pickles(folder: Path) -> Form | None:
    pattern = "mini-imagenet-cache-{}.pkl"
    if not (files := find_split_paths(folder, pattern)):
        return None
    require_all_splits(files, folder, pattern)

    def read(split: str) -> Contents:
        content = load_pickle(files[split])
        return content["image_data"], content["class_dict"]

    return _form("cache pickles", files, read)


def category_pickles(folder: Path) -> Form | None:
    pattern = "miniImageNet_category_split_{}.pickle"
    # train_phase_val and train_phase_test hold more images of the training classes; they are not splits.
    train = descend(folder, pattern.format("train_phase_train"))
    if train is None:
        return None
    files = find_split_paths(folder, pattern) | {"train": train}
    require_all_splits(files, folder, pattern)

    def read(split: str) -> Contents:
        content = load_pickle(files[split])
        names = {label: name for name, label in content["catname2label"].items()}
        by_label = _rows_by_label(content["labels"], content["data"])
        return content["data"], {names[label]: rows for label, rows in by_label.items()}

    return _form("category pickles", files, read)


def png_pickles(folder: Path) -> Form | None:
    if not (files := find_split_paths(folder, "{}_images_png.pkl")):
        return None
    labels = find_split_paths(folder, "{}_labels.pkl")
    require_all_splits(files, folder, "{}_images_png.pkl")
    require_all_splits(labels, folder, "{}_labels.pkl")

    def read(split: str) -> Contents:
        images = load_pickle(files[split])
        by_label = _rows_by_label(load_pickle(labels[split])["label_specific"], images)
        return images, {f"{split}-{label:04d}": rows for label, rows in by_label.items()}  # labels restart at 0

    return _form("PNG pickles", files, read, *labels.values())
