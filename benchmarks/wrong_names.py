"""What `named_centroid` loses to the centroid when the classes' names are shuffled, in all-way tasks on SigLIP."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import app, flags

import metashot
from benchmarks.rows import Row, record
from metashot.backbones.public import ACCURATE
from metashot.data.class_words import as_words

FOLDERS = flags.DEFINE_string("folders", None, "What benchmarks.all_way_folders wrote.", required=True)
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_DRAWS = 10


def _measure(file: Path) -> Iterator[Row]:
    for folder in sorted(Path(FOLDERS.value).iterdir()):
        classes = sorted(path.name for path in (folder / "train").iterdir())
        others = np.random.RandomState(0).permutation(classes)
        file.write_text("".join(f"{name},{as_words(other)}\n" for name, other in zip(classes, others, strict=True)))
        for shot in (1, 2, 4, 10):
            asked = {"dataset": folder, "backbone": ACCURATE, "all_way": True, "shot": shot, "tasks": _DRAWS}
            baseline = metashot.evaluate(method="named_centroid", class_names=file, **asked)["baseline"]  # type: ignore[arg-type]
            yield {
                "data": folder.name,
                "shot": shot,
                "over_centroid": baseline["difference"],
                "ci95": baseline["difference_ci95"],
            }


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder, "names.csv")), JSON.value, draws=_DRAWS, backbone=ACCURATE)


if __name__ == "__main__":
    app.run(main)
