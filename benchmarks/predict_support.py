"""Two awkward supports for `metashot predict`: one class far larger than the others, and five crops of one photo."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags
from PIL import Image

from benchmarks.photo_domains import DRAWS, SHOTS, Classes, fitted_on, paths_by_class, read, rows_of
from benchmarks.rows import Row, record
from metashot.classifier.fit.estimate import Judged
from metashot.classifier.fit.model import Model, open_model
from metashot.classifier.fit.reading import Photo, read_photos
from metashot.data.pixels.decoding import Picture

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_RATE, _MORE, _QUERIES, _CLASSES = 0.05, 30, 30, 5
_CROPS = (0.9, 0.8, 0.7)  # of the side; one draw each
_DOMAINS = {"EuroSAT": ("eurosat", slice(15, 50)), "CIFAR-FS": ("cifar-fs/test", slice(35))}


def _lost(model: Model, classes: Classes, seed: int) -> list[float]:
    """Returns the share of two classes' photos that is rejected, before and after a third class grows."""
    random = np.random.RandomState(seed)
    growing, *others = (
        [classes[n][k] for k in random.permutation(len(classes[n]))] for n in random.permutation(len(classes))[:3]
    )
    queries, lost = rows_of([photos[SHOTS : SHOTS + _QUERIES] for photos in others])[0], []
    for count in (SHOTS, SHOTS + _MORE):
        fitted = fitted_on(model, [growing[:count], *(photos[:SHOTS] for photos in others)]).rejecting(_RATE)
        lost.append(100 * float(np.mean(fitted.classify(tf.constant(queries))["label"] == 3)))
    return lost


def _five_crops(model: Model, path: Path, share: float) -> list[Photo]:
    with Image.open(path) as image:
        width, height = (round(share * side) for side in image.size)
        left, top = image.width - width, image.height - height
        corners = (0, 0), (left, 0), (0, top), (left, top), (left // 2, top // 2)
        crops = [Picture(f"{path} {x} {y}", image.crop((x, y, x + width, y + height))) for x, y in corners]
    return [photo for photo in read_photos(model, crops) if isinstance(photo, Photo)]


def _is_honest_about_crops(model: Model, classes: Classes, share: float, original: int) -> bool:
    fitted = fitted_on(model, [_five_crops(model, Path(photos[original].name), share) for photos in classes])
    rows, truth = rows_of([photos[len(_CROPS) :] for photos in classes])
    chances = fitted.classify(tf.constant(rows))["probabilities"].numpy()
    estimate, accuracy = (
        fitted.estimate([Judged(one, True) for one in chances.max(1)]),
        100 * np.mean(chances.argmax(1) == truth),
    )
    return estimate is None or bool(estimate.low <= accuracy <= estimate.high)


def _measure() -> Iterator[Row]:
    model = open_model(None, None)
    for domain, (folder, used) in _DOMAINS.items():
        classes = read(model, paths_by_class(folder, used)[:_CLASSES])
        before, after = np.transpose([_lost(model, classes, seed) for seed in range(DRAWS.value)])
        honest = [_is_honest_about_crops(model, classes, share, number) for number, share in enumerate(_CROPS)]
        yield {
            "domain": domain,
            "lost_before": float(before.mean()),
            "lost_after": float(after.mean()),
            "within_bound": int(np.sum(after <= np.maximum(2 * before, 10))),
            "draws": DRAWS.value,
            "crops_are_honest": sum(honest),
            "draws_of_crops": len(honest),
        }


def main(_: list[str]) -> None:
    record(_measure(), JSON.value, split="test", reject=_RATE)


if __name__ == "__main__":
    app.run(main)
