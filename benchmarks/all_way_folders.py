"""Lays out groceries, satellite tiles and CIFAR-FS's test classes as `train` and `test` folders, for `--all_way`.

The first 30 tiles of each class are left out, since they helped to choose the rule of `named_centroid`.
"""

import shutil
from pathlib import Path

from absl import app, flags

from benchmarks.photo_domains import paths_by_class

OUT = flags.DEFINE_string("out", None, "The folder to write.", required=True)
_PARTS = {
    "groceries": {"train": ("grocery/train", slice(10)), "test": ("grocery/test", slice(10))},
    "eurosat": {"train": ("eurosat", slice(30, 60)), "test": ("eurosat", slice(60, 110))},
    "cifar-fs-test": {"train": ("cifar-fs/test", slice(15)), "test": ("cifar-fs/test", slice(15, 40))},
}


def main(_: list[str]) -> None:
    for name, parts in _PARTS.items():
        for part, (folder, used) in parts.items():
            for path in (path for paths in paths_by_class(folder, used) for path in paths):
                target = Path(OUT.value, name, part, path.parent.name)
                target.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)


if __name__ == "__main__":
    app.run(main)
