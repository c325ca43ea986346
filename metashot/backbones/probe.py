"""Tries a backbone that came from outside on a few made-up images, before any of its features are trusted."""

from contextlib import suppress

import numpy as np
from PIL import Image

from metashot.backbones.backbone import Backbone
from metashot.data.pixels.decoding import PixelFormat
from metashot.utils.cache import cache_root
from metashot.utils.errors import UserError
from metashot.utils.reuse import cache_key

_ROUNDING = 0.02  # of the features' length; half precision needs that much
_VERSION = 1  # raise it when a test gets stricter
_GRIDS = (2, 4, 8, 16, 32)


class Pass:
    """A mark in the cache that a backbone has passed one test, so that no later command repeats it."""

    def __init__(self, backbone: Backbone, test: str) -> None:
        self._path = cache_root() / "probed" / cache_key(version=_VERSION, backbone=backbone.identity, test=test)

    def exists(self) -> bool:
        return self._path.exists()

    def record(self) -> None:
        with suppress(OSError):  # it then costs time, and nothing else
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()


def probe_batches(pixels: PixelFormat) -> tuple[np.ndarray, np.ndarray]:
    """Makes two batches of two uint8 images. Both start with one image, which has about a photo's contrast."""
    random = np.random.default_rng(0)

    def plane() -> np.ndarray:
        grids = (Image.fromarray(random.standard_normal((side, side), np.float32)) for side in _GRIDS)
        resized = (grid.resize((pixels.size, pixels.size), Image.Resampling.BILINEAR) for grid in grids)
        return np.sum(list(map(np.asarray, resized)), 0)

    images = np.array([[plane() for _ in range(pixels.channels)] for _ in range(3)]).transpose(0, 2, 3, 1)
    shared, dark, light = np.ascontiguousarray((120 + 55 * images / images.std()).clip(0, 255), np.uint8)
    return np.stack([shared, dark // 4]), np.stack([shared, 255 - light // 2])


def agree(features: np.ndarray, expected: np.ndarray) -> bool:
    if features.shape != expected.shape:
        return False
    return bool(np.linalg.norm(features - expected) <= _ROUNDING * np.linalg.norm(expected))


def gives(backbone: Backbone, expected: np.ndarray) -> bool:
    """Says whether its features of the first probe batch are these. If the other batch shows it, it is independent."""
    first, second = probe_batches(backbone.pixels)
    if agree(backbone.untraced(second)[0], expected[0]):
        Pass(backbone, "batch").record()
        return True
    return agree(backbone.untraced(first), expected)


def check_independent_of_batch(backbone: Backbone) -> None:
    """Refuses features that depend on their batch.

    A frozen backbone gets its images class by class, so features that depend on the batch would depend on labels.
    """
    if not backbone.is_users or Pass(backbone, "batch").exists():
        return
    in_the_dark, in_the_light = (backbone.untraced(batch)[0] for batch in probe_batches(backbone.pixels))
    name = backbone.history.name
    if not np.isfinite([in_the_dark, in_the_light]).all():
        raise UserError(f"{name} gives NaN or infinite features. Check its weights, and the scale of its pixels.")
    if not agree(in_the_dark, in_the_light):
        raise UserError(
            f"{name} gives one image other features in another batch, so it cannot be a frozen backbone. Save it for "
            "inference, with batch norm on its running statistics and no dropout, as after PyTorch's model.eval()."
        )
    Pass(backbone, "batch").record()
