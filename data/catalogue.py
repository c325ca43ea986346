"""Every data set by name, and the one way to load it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from metashot.data.copies import counted_once, with_splits_checked
from metashot.data.datasets.arrays import FeatureArrays, holds_features
from metashot.data.datasets.embeddings import Embeddings
from metashot.data.datasets.given_arrays import ImageArrays
from metashot.data.datasets.glyphs import Glyphs
from metashot.data.datasets.image_sets import IMAGE_SOURCES
from metashot.data.datasets.image_source import plain_name
from metashot.data.datasets.large_sets import IMAGENET_900, PLACES2
from metashot.data.download import refusal_offline
from metashot.data.labelled import ALL, Dataset, joined
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.data.walking import is_hidden
from metashot.utils.console import waiting
from metashot.utils.contents import why_not
from metashot.utils.errors import DataError, UserError, did_you_mean, some_of
from metashot.utils.flags import Flag

SOURCES: dict[str, Source] = {
    "mini_features": Embeddings("miniImageNet", "center"),
    "mini_multiview_features": Embeddings("miniImageNet", "multiview"),
    "tiered_features": Embeddings("tieredImageNet", "center"),
    **IMAGE_SOURCES,
    "features": FeatureArrays(),
    "colour_arrays": ImageArrays(channels=3),
    "grey_arrays": ImageArrays(channels=1),
    "imagenet900": IMAGENET_900,
    "places2": PLACES2,
    "glyphs": Glyphs(holds_images=True),
    "glyphs_features": Glyphs(holds_images=False),
}
_already_read: ContextVar[dict[str, Dataset]] = ContextVar("already_read")


def dataset_name(typed: str) -> str:
    """Looks a data set's name up, however it is spelt: `CIFAR-FS` is `cifar_fs`."""
    name = typed if typed in SOURCES else typed.lower().replace("-", "_")
    if name not in SOURCES:
        raise UserError(
            f"dataset is {typed!r}.{did_you_mean(typed, SOURCES)} Give the path of your own photos or features, or "
            f"one of: {', '.join(SOURCES)}."
        )
    return name


def image_set_in(folder: Path) -> str:
    """Says which data set reads this folder. Any class folders or lists, miniImageNet's too, count as a user's own."""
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
    fetch = (
        f", or fetch it with `metashot prepare` and the same {Flag('config')} and {Flag('data_dir')}"
        if source.is_public
        else ""
    )
    return (
        f"The data set {name} is missing: {root} {state}. Point {Flag('data_dir')} at it{fetch}. {source.by_hand(root)}"
    )


def why_missing(spec: DataSpec) -> str | None:
    """Says what `load_dataset` would of a data set that it can neither find nor fetch. It reads no image."""
    source = SOURCES[spec.name]
    if source.find(spec.root):
        return None
    if spec.downloads and source.is_public:
        return refusal_offline(spec.name, spec.root, source.by_hand(spec.root))
    return _not_found(spec.name, spec.root)


@contextmanager
def reading_once() -> Iterator[None]:
    """Loads each data set only once, for a short while in which its files are taken to stay as they are."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def load_dataset(spec: DataSpec) -> Dataset:
    kept = _already_read.get({})
    if repr(spec) not in kept:
        kept[repr(spec)] = _read(spec)
    return kept[repr(spec)]


def _read(spec: DataSpec) -> Dataset:
    source = SOURCES[spec.name]
    folder = source.find(spec.root)
    if folder is None and spec.downloads and source.is_public:
        source.download(spec.root)
        folder = source.find(spec.root)
    if folder is None:
        raise DataError(_not_found(spec.name, spec.root))
    with waiting(f"Reading {spec.name}"):
        dataset = with_splits_checked(counted_once(source.read(spec, folder)), spec.refuses_copies)
    if spec.class_split != ALL or ALL in dataset.splits:
        return dataset
    every_class = joined(list(dataset.splits.values()), f"all classes of {spec.name}")
    return replace(dataset, splits={ALL: every_class}, images=None)
