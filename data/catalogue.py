"""Every data set by name, and the one way to load it."""

from pathlib import Path
from typing import Protocol

from .embeddings import Embeddings
from .errors import DataError
from .glyphs import glyphs
from .labelled import Dataset


class Source(Protocol):
    """A data set that lives in files."""

    def find(self, root: Path) -> Path | None: ...
    def read(self, name: str, folder: Path) -> Dataset: ...
    def download(self, root: Path) -> None: ...
    def by_hand(self, root: Path) -> str: ...


_SOURCES: dict[str, Source] = {
    "mini_features": Embeddings("miniImageNet", "center"),
    "mini_multiview_features": Embeddings("miniImageNet", "multiview"),
    "tiered_features": Embeddings("tieredImageNet", "center"),
}


def load_dataset(name: str, root: Path, download: bool = False) -> Dataset:
    if name == "glyphs_features":
        return glyphs(name, size=14, as_features=True)
    source = _SOURCES[name]
    if download and not source.find(root):
        source.download(root)
    folder = source.find(root)
    if folder is None:
        state = "does not hold it" if root.is_dir() else "is not a folder"
        raise DataError(
            f"The data set {name} is missing: {root} {state}. Point --data_dir at it, or fetch it with "
            f"`metashot prepare` and the same --config and --data_dir. {source.by_hand(root)}"
        )
    return source.read(name, folder)
