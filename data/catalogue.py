"""Every data set by name, and the one way to load it."""

from pathlib import Path
from typing import Protocol

from .embeddings import Embeddings
from .errors import DataError
from .glyphs import glyphs
from .images.large_sets import IMAGENET_900, PLACES2
from .images.sources import MINI, OMNIGLOT, OWN_FOLDER, TIERED
from .labelled import Dataset


class Source(Protocol):
    """A data set that lives in files."""

    @property
    def is_public(self) -> bool: ...
    def find(self, root: Path) -> Path | None: ...
    def read(self, name: str, folder: Path, **options: int) -> Dataset: ...
    def download(self, root: Path) -> None: ...
    def by_hand(self, root: Path) -> str: ...


_SOURCES: dict[str, Source] = {
    "mini_features": Embeddings("miniImageNet", "center"),
    "mini_multiview_features": Embeddings("miniImageNet", "multiview"),
    "tiered_features": Embeddings("tieredImageNet", "center"),
    "mini": MINI,
    "tiered": TIERED,
    "omniglot": OMNIGLOT,
    "folder": OWN_FOLDER,
    "imagenet900": IMAGENET_900,
    "places2": PLACES2,
}


def image_set_in(folder: Path) -> str:
    """Which data set reads this folder. Any class folders or lists, miniImageNet's too, count as a user's own."""
    sources = {"omniglot": OMNIGLOT, "folder": OWN_FOLDER, "mini": MINI, "tiered": TIERED}
    return next((name for name, source in sources.items() if folder.is_dir() and source.holds(folder)), "folder")


def _missing(name: str, root: Path) -> str:
    source = _SOURCES[name]
    state = "does not hold it" if root.is_dir() else "is not a folder"
    fetch = ", or fetch it with `metashot prepare` and the same --config and --data_dir" * source.is_public
    return f"The data set {name} is missing: {root} {state}. Point --data_dir at it{fetch}. {source.by_hand(root)}"


def why_missing(name: str, root: Path, download: bool) -> str | None:
    """What `load_dataset` would say of a data set that it can neither find nor fetch. It reads nothing."""
    source = _SOURCES.get(name)
    return None if not source or source.find(root) or (download and source.is_public) else _missing(name, root)


def load_dataset(name: str, root: Path, download: bool = False, **options: int) -> Dataset:
    """`options` are an image set's `image_size` and `split_seed`."""
    if name == "glyphs":
        return glyphs(name, options["image_size"], as_features=False)
    if name == "glyphs_features":
        return glyphs(name, size=14, as_features=True)
    source = _SOURCES[name]
    if download and source.is_public and not source.find(root):
        source.download(root)
    folder = source.find(root)
    if folder is None:
        raise DataError(_missing(name, root))
    return source.read(name, folder, **options)
