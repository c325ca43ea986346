"""Say what the cache holds, and how large it is.

With --clear, it removes what can be computed again. Data sets, downloaded backbones and your runs' arrays stay.
"""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from absl import flags
from tabulate import tabulate

from metashot.data.extraction import cached_files
from metashot.utils.cache import cache_root


class Part(NamedTuple):
    name: str
    holds: str
    paths: list[Path]
    is_cleared: bool


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("clear", False, "Remove the decoded images and the features.", flag_values=values)


def _named(folder: Path, pattern: str) -> list[Path]:
    """Lists only what we wrote, since METASHOT_CACHE may be a folder that has other uses."""
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name) and not path.is_symlink()]


def _parts(root: Path) -> list[Part]:
    images = [slot for slot in _named(root / "images", "[0-9a-f]{16}") if any(slot.glob("*/pixels.u8"))]
    return [
        Part("images", "data sets, decoded", images, True),
        Part("features", "frozen backbones' features of data sets", cached_files(), True),
        Part("photos", "features and thumbnails for predict", _named(root, r"photos-\d+\.sqlite(-journal)?"), True),
        Part("probed", "which backbones have passed their probe", _named(root / "probed", "[0-9a-f]{32}"), True),
        Part("names", "vectors of class names", _named(root / "names", r"[0-9a-f]{32}\.npz"), True),
        Part("data", "data sets, downloaded or placed by you", [root / "data"], False),
        Part("backbones", "public models, downloaded", [root / "backbones"], False),
        Part("arrays", "arrays that runs were trained on", [root / "arrays"], False),
        Part("outputs", "digests of the files that commands wrote", [root / "outputs"], False),
    ]


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def run(values: flags.FlagValues) -> None:
    root = cache_root()
    if values.clear:
        cleared = [path for part in _parts(root) if part.is_cleared for path in part.paths]
        size = _size(cleared)
        for path in cleared:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        print(f"Removed {_in_words(size)}.")
    parts = _parts(root)
    sizes = [_size(part.paths) for part in parts]
    rows = [
        [part.name, _in_words(size), part.holds, "removes it" if part.is_cleared else "keeps it"]
        for part, size in zip(parts, sizes, strict=True)
    ]
    print(f"{root} holds {_in_words(sum(sizes))}.\n")
    print(tabulate(rows, ["part", "size", "what it is", "--clear"], colalign=["left", "right"]))
