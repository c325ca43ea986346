"""What JPEG at quality 75 costs each shipped backbone's centroids, on the same images and tasks of miniImageNet."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image

import metashot
from benchmarks.rows import Row, record
from metashot.utils.statistics import mean_and_ci95

SHARP = flags.DEFINE_string("sharp", None, "Large images of miniImageNet, as SPLIT/CLASS/IMAGE.", required=True)
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_BACKBONES = ("trained://resnet_imagenet900", "trained://resnet_mini", "trained://conv4_mini")
_QUALITY, _SIDE, _TASKS = 75, 84, 10_000


def _write_copies(plain: Path, compressed: Path) -> None:
    for path in Path(SHARP.value).glob("*/*/*"):
        image = Image.open(path).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
        for folder, suffix in ((plain, ".png"), (compressed, ".jpg")):
            target = (folder / path.relative_to(SHARP.value)).with_suffix(suffix)
            target.parent.mkdir(parents=True, exist_ok=True)
            image.save(target, quality=_QUALITY)


def _measure(plain: Path, compressed: Path) -> Iterator[Row]:
    for backbone in _BACKBONES:
        for shot in (1, 5):
            without, with_jpeg = (
                metashot.evaluate(method="centroid", backbone=backbone, dataset=folder, shot=shot, tasks=_TASKS)
                for folder in (plain, compressed)
            )
            cost, ci95 = mean_and_ci95(np.subtract(without["per_task"], with_jpeg["per_task"]))
            yield {
                "backbone": backbone,
                "digest": without["data"]["backbone"]["digest"],
                "shot": shot,
                "plain": without["accuracy"],
                "compressed": with_jpeg["accuracy"],
                "cost": cost,
                "ci95": ci95,
                "caveats": without["caveats"],
            }


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copies = Path(folder, "plain"), Path(folder, "compressed")
        _write_copies(*copies)
        images = len(list(copies[0].glob("test/*/*")))
        record(_measure(*copies), JSON.value, quality=_QUALITY, tasks=_TASKS, test_images=images)


if __name__ == "__main__":
    app.run(main)
