"""Which data to read, where, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DataSpec:
    """A data set, fully resolved. `inputs/resolving.py` makes it from flags, settings and a stored run."""

    name: str  # in the catalogue
    root: Path  # a data root, or the data set's own folder or file
    downloads: bool = False  # whether it is fetched there if it is missing
    image_size: int = 0  # 0: the set's usual size
    class_split: str = "standard"
    split_seed: int = 0
    path_column: str = ""  # of a list of photos, where its header leaves them open
    label_column: str = ""
    given_split: Mapping[str, Sequence[str]] | None = None  # each split's classes, in place of `class_split`
    refuses_copies: bool = True  # of a class in another split; a run that is trained already gets a caveat
    all_way: bool = False  # whether its splits are parts of the same classes, as in ordinary classification
