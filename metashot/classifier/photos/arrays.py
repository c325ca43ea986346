"""From a program's paths, PIL images and arrays to pictures."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from metashot.data.pixels.decoding import MAX_PIXELS, Picture
from metashot.utils.errors import DataError


def _from_array(array: np.ndarray, name: str) -> np.ndarray:
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))) or not array.size:
        raise DataError(
            f"{name} has the shape {array.shape}. Give [height, width], or that with 1, 3 or 4 channels last."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint16:
        return array
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype.kind not in "iu" or array.min() < 0 or array.max() > 255:
        raise DataError(f"{name} is of type {array.dtype}, so its white is unknown. Scale it to uint8, 0 to 255.")
    return array.astype(np.uint8, copy=False)


def _as_picture(image: Any, name: str) -> Picture:
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        if path.is_dir():
            raise DataError(f"{path} is a folder. Give a list of its photos, so that each result has its place.")
        return Picture(str(path), path)
    if isinstance(image, Image.Image):
        if image.width * image.height <= MAX_PIXELS:
            with suppress(OSError):  # it fails again, by name, when it is read
                image.load()  # here, since two threads must not load one image
        return Picture(getattr(image, "filename", "") or name, image)
    if not hasattr(image, "__array__"):
        raise DataError(f"{name} is of type {type(image).__name__}. Give paths, PIL images or arrays.")
    return Picture(name, _from_array(np.asarray(image), name))


def as_pictures(images: Any) -> list[Picture]:
    """Wraps several images, or one: a path, a PIL image, or an array with its channels last."""
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 and shape[1] == 1 and np.asarray(images).dtype.kind in "OU":  # a table's column of paths
        images, shape = np.asarray(images)[:, 0].tolist(), ()
    if len(shape) == 2:
        raise DataError(f"An array of shape {shape} may be one grey image or flattened ones. Give a list of images.")
    is_one = isinstance(images, str | os.PathLike | Image.Image) or shape[2:] in ((1,), (3,), (4,))
    return [_as_picture(image, f"image {number}") for number, image in enumerate([images] if is_one else images)]
