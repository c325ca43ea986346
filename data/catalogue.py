"""Every data set by name, and the one way to load it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from metashot.data.copies import counted_once, with_splits_checked
from metashot.data.datasets.arrays import FeatureArrays, cached_file, holds_features
from metashot.data.datasets.embeddings import Embeddings
from metashot.data.datasets.glyphs import Glyphs
from metashot.data.datasets.image_sets import IMAGE_SOURCES
from metashot.data.datasets.image_source import plain_name
from metashot.data.datasets.large_sets import IMAGENET_900, PLACES2
from metashot.data.download import refusal_offline
from metashot.data.labelled import ALL, Dataset, joined
from metashot.data.source import Reading, Source
from metashot.data.walking import is_hidden
from metashot.utils.console import waiting
from metashot.utils.contents import why_not
from metashot.utils.errors import DataError, UserError, did_you_mean, some_of

SOURCES: dict[str, Source] = {
    "mini_features": Embeddings("miniImageNet", "center"),
    "mini_multiview_features": Embeddings("miniImageNet", "multiview"),
    "tiered_features": Embeddings("tieredImageNet", "center"),
    **IMAGE_SOURCES,
    "features": FeatureArrays(),
    "imagenet900": IMAGENET_900,
    "places2": PLACES2,
    "glyphs": Glyphs(holds_images=True),
    "glyphs_features": Glyphs(holds_images=False),
}


def dataset_name(typed: str) -> str:
    """`CIFAR-FS` is `cifar_fs`."""
    name = typed if typed in SOURCES else typed.lower().replace("-", "_")
    if name not in SOURCES:
        raise UserError(
            f"dataset is {typed!r}.{did_you_mean(typed, SOURCES)} Give the path of your own photos or features, or "
            f"one of: {', '.join(SOURCES)}."
        )
    return name


def located(dataset: Any, data_dir: str | os.PathLike[str] | None) -> tuple[str, str | os.PathLike[str] | None]:
    """The data set's name and its place, where a user may have given a path or `(features, labels)` for both."""
    is_arrays = isinstance(dataset, tuple | list) and len(dataset) == 2
    if not is_arrays and not isinstance(dataset, str | os.PathLike):
        raise UserError(f"dataset is a {type(dataset).__name__}. Give a name, a path, or (features, labels).")
    path = cached_file(*dataset) if is_arrays else Path(dataset).expanduser()
    is_name = isinstance(dataset, str) and (dataset in SOURCES or dataset.lower().replace("-", "_") in SOURCES)
    is_name = is_name and not (dataset == "features" and not data_dir)  # a folder of that name
    if is_name or not os.path.exists(path) or dataset == "":
        return dataset_name(os.fspath(dataset)), data_dir
    if data_dir:
        raise UserError("--data_dir would have no effect, since the dataset is a path or arrays. Leave it out.")
    if holds_features(path):
        return "features", path
    is_from_embed = path.is_dir() and SOURCES["mini_features"].find(path)
    return "mini_features" if is_from_embed else "folder", path


def with_dataset_located(changes: Mapping[str, Any], data_dir: Any) -> tuple[dict[str, Any], Any]:
    """The same, for changes to a preset's settings."""
    if "dataset" not in changes:
        return dict(changes), data_dir
    name, data_dir = located(changes["dataset"], data_dir)
    return {**changes, "dataset": name}, data_dir


def image_set_in(folder: Path) -> str:
    """Which data set reads this folder. Any class folders or lists, miniImageNet's too, count as a user's own."""
    own_forms = (name for name, source in IMAGE_SOURCES.items() if source.has_own_form(folder))
    return next(own_forms, "folder")


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name)) if folder.is_dir() else []


def _not_found(name: str, root: Path) -> str:
    source = SOURCES[name]
    if reason := why_not(root, "data set of images" if holds_features(root) else "data set"):
        return reason
    owners = {plain_name(folder): one for one in SOURCES.values() for folder in one.folder_names}
    known = [path for path in _entries(root) if plain_name(path.name) in owners]
    folder = next((path for path in known if plain_name(path.name) in map(plain_name, source.folder_names)), root)
    if _entries(folder) and (folder != root or not known) and (source.holds_images or folder == root):
        found = some_of(path.name + ("/" if path.is_dir() else "") for path in _entries(folder))
        return f"{folder} holds {found}, which is no form of {name} that metashot reads. {source.by_hand(root)}"
    state = "does not hold it" if root.is_dir() else "is not a folder"
    fetch = ", or fetch it with `metashot prepare` and the same --config and --data_dir" if source.is_public else ""
    return f"The data set {name} is missing: {root} {state}. Point --data_dir at it{fetch}. {source.by_hand(root)}"


def why_missing(name: str, root: Path, download: bool) -> str | None:
    """What `load_dataset` would say of a data set that it can neither find nor fetch. It reads no image."""
    source = SOURCES[name]
    if source.find(root):
        return None
    if download and source.is_public:
        return refusal_offline(name, root, source.by_hand(root))
    return _not_found(name, root)


def load_dataset(name: str, root: Path, download: bool = False, **options: Any) -> Dataset:
    """`options` are those of `Reading`."""
    source = SOURCES[name]
    folder = source.find(root)
    if folder is None and download and source.is_public:
        source.download(root)
        folder = source.find(root)
    if folder is None:
        raise DataError(_not_found(name, root))
    reading = Reading(**options)
    with waiting(f"Reading {name}"):
        dataset = with_splits_checked(counted_once(source.read(name, folder, reading)), reading.refuses_copies)
    if options.get("class_split") != ALL or ALL in dataset.splits:
        return dataset
    return replace(dataset, splits={ALL: joined(list(dataset.splits.values()), f"all classes of {name}")}, images=None)
