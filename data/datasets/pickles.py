"""The pickles in which miniImageNet and tieredImageNet go round."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metashot.data.benchmarks import standard_classes
from metashot.data.folders.class_folders import find_split_paths
from metashot.data.labelled import SPLITS
from metashot.data.locations import descend
from metashot.data.pixels.decoding import Picture
from metashot.data.pixels.form import ClassPictures, Form
from metashot.data.safe_pickle import as_text, load_pickle
from metashot.utils.errors import DAMAGED_ARCHIVE, DataError

TIERED_NAME_FILES = ("class_names.txt", "synsets.txt")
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
            except (*DAMAGED_ARCHIVE, LookupError, TypeError, AttributeError) as error:
                raise DataError(
                    f"{path} does not have the fields of {description} ({error!r}). Download it again."
                ) from None

    return Form(description, [*files.values(), *more], classes)


def cache_pickles(folder: Path) -> Form | None:
    files = find_split_paths(folder, "mini-imagenet-cache-{}.pkl")

    def read(split: str) -> Contents:
        content = load_pickle(files[split])
        return content["image_data"], content["class_dict"]

    return _form("cache pickles", files, read) if files else None


def _with_labels(description: str, files: dict[str, Path]) -> Form:
    def read(split: str) -> Contents:
        content = load_pickle(files[split])
        by_label = _rows_by_label(content["labels"], content["data"])
        names = {label: name for name, label in content.get("catname2label", {}).items()}
        return content["data"], {names.get(label, f"{split}-{label:04d}"): rows for label, rows in by_label.items()}

    return _form(description, files, read)


def category_pickles(folder: Path) -> Form | None:
    # train_phase_val and train_phase_test hold more images of the training classes; they are not splits.
    paths = {split: f"miniImageNet_category_split_{split}.pickle" for split in ("train_phase_train", "val", "test")}
    files = {split.partition("_")[0]: descend(folder, name) or folder / name for split, name in paths.items()}
    if not files["train"].exists():
        return None
    if missing := [path for path in files.values() if not path.exists()]:
        raise DataError(f"{missing[0]} is missing. Put it beside the other splits.")
    return _with_labels("category pickles", files)


def cifar_pickles(folder: Path) -> Form | None:
    files = find_split_paths(folder, "CIFAR_FS_{}.pickle")
    return _with_labels("CIFAR-FS's pickles", files) if files else None


def fc100_pickles(folder: Path) -> Form | None:
    files = find_split_paths(folder, "FC100_{}.pickle")
    return _with_labels("FC100's pickles", files) if files else None


def _wordnet_ids(name_files: Sequence[Path]) -> dict[str, str]:
    """Maps each class's words to its WordNet id, from two lists in the same order."""
    if len(name_files) < len(TIERED_NAME_FILES):
        return {}
    words, ids = ([line.strip() for line in path.read_text("utf-8").strip().splitlines()] for path in name_files)
    # The lists may hold all of ImageNet, where "crane" is both a bird of this set and a machine.
    own = {name for split in SPLITS for name in standard_classes("tieredImageNet", split)}
    pairs = zip(words, ids, strict=True)
    return {word: wordnet_id for word, wordnet_id in pairs if wordnet_id in own or words.count(word) == 1}


def tiered_files(folder: Path) -> Form | None:
    for prefix, ending in (("", "_png.pkl"), ("tiered-imagenet-", "_png.pkl"), ("", ".npz")):
        if files := find_split_paths(folder, f"{prefix}{{}}_images{ending}"):
            break
    else:
        return None
    labels = find_split_paths(folder, prefix + "{}_labels.pkl")
    if not labels:
        raise DataError(f"{folder / f'{prefix}train_labels.pkl'} is missing. Put it beside the images.")

    name_files = [path for name in TIERED_NAME_FILES if (path := descend(folder, prefix + name))]

    def read(split: str) -> Contents:
        if ending == ".npz":
            with np.load(files[split], allow_pickle=False) as archive:
                images = archive["images"][..., ::-1]  # OpenCV wrote them, as BGR
        else:
            images = load_pickle(files[split])
        content = load_pickle(labels[split])
        by_label = _rows_by_label(content["label_specific" if "label_specific" in content else "labels"], images)
        words = [as_text(name).strip() for name in content.get("label_specific_str", ())]
        wordnet_ids = _wordnet_ids(name_files)
        names = {label: wordnet_ids[word] for label, word in enumerate(words) if word in wordnet_ids}
        return images, {names.get(label, f"{split}-{label:04d}"): rows for label, rows in by_label.items()}

    return _form("arrays" if ending == ".npz" else "PNG pickles", files, read, *labels.values(), *name_files)
