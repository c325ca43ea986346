"""Finds photos that are copies of each other, even if resized or saved again."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

_SIDE = 24
# In grey levels. The bound on every pixel keeps apart two shots of one scene that differ in a detail.
_MOST_TYPICAL_DIFFERENCE, _MOST_DIFFERENCE = 4, 20
_MOST_OF_THE_CONTRAST = 0.25  # any two pictures of an even forest differ by few grey levels
_LEAST_CONTRAST = 1  # two pictures of open water have nothing by which to tell a copy
_BLOCK = 512


def _sketch(thumbnail: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
        small = image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).ravel() - 128


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    difference = np.abs(first - second)
    contrast = min(np.sqrt(sketch.reshape(-1, 3).var(0).mean()) for sketch in (first, second))
    allowed = min(_MOST_TYPICAL_DIFFERENCE, _MOST_OF_THE_CONTRAST * contrast)
    is_near = difference.max() <= _MOST_DIFFERENCE and np.mean(difference**2) <= allowed**2
    return bool(contrast >= _LEAST_CONTRAST and is_near)


def are_copies(first: bytes, second: bytes) -> bool:
    return bool(first and second) and _alike(_sketch(first), _sketch(second))


def find_copies(thumbnails: Sequence[bytes]) -> dict[int, int]:
    """Maps each copy to the earlier photo that it repeats."""
    photos = [photo for photo, thumbnail in enumerate(thumbnails) if thumbnail]  # an export may have none
    sketches = np.array([_sketch(thumbnails[photo]) for photo in photos]).reshape(len(photos), 3 * _SIDE**2)
    squares, copies = np.einsum("nd,nd->n", sketches, sketches), {}
    for start in range(0, len(sketches), _BLOCK):
        end = start + _BLOCK
        for later, distances in enumerate(squares[:end] - 2 * sketches[start:end] @ sketches[:end].T, start):
            if later and _alike(sketches[later], sketches[nearest := int(distances[:later].argmin())]):
                copies[photos[later]] = photos[nearest]
    return copies
