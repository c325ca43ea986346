"""What the rest of metashot asks of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from metashot.data.labelled import Dataset
from metashot.data.pixels.decoding import PixelFormat
from metashot.data.spec import DataSpec


class Source(ABC):
    holds_images: bool = True  # otherwise features
    image_size: int = 84  # the usual one
    channels: int = 3
    inverted: bool = False
    by_content: bool = False  # whether a class's images are ordered by their pixels, and so differently at each size
    is_generated: bool = False  # whether it is drawn at any size, from no files
    can_be_divided: bool = False  # whether `class_split` applies
    needs_data_dir: bool = False  # whether it has no place in the data root
    folder_names: Sequence[str] = ()  # under a data root; a download gets the first

    @property
    def is_public(self) -> bool:
        """Whether it can be downloaded."""
        return False

    def pixels(self, size: int = 0) -> PixelFormat:
        return PixelFormat(size or self.image_size, self.channels, self.inverted)

    def standard_classes(self, split: str) -> list[str] | None:
        return None

    def find(self, root: Path) -> Path | None:
        return root

    def by_hand(self, root: Path) -> str:
        """Says how to lay it out."""
        return ""

    def download(self, root: Path) -> None:
        raise NotImplementedError

    @abstractmethod
    def read(self, spec: DataSpec, folder: Path) -> Dataset: ...
