"""From pictures to a model's rows, through the cache, with two small JPEGs of each."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.classifier.fit.model import Model
from metashot.classifier.photos.cache import PhotoCache
from metashot.data.extraction import EXTRACTING_CODE
from metashot.data.images.decoding import Picture, PixelFormat, in_parallel, read_picture, to_pixels
from metashot.data.progress import with_progress
from metashot.utils.errors import DataError
from metashot.utils.reuse import reuse_key

_THUMBNAIL_SIDE, _PREVIEW_SIDE = 128, 352


class Photo(NamedTuple):
    name: str
    digest: str  # of its file's bytes; empty if it has no file
    row: np.ndarray
    thumbnail: bytes  # of the whole photo, which an export keeps
    preview: bytes  # larger, for the report


def is_mostly_cropped(thumbnail: bytes, wanted: PixelFormat) -> bool:
    """Whether the central crop keeps less than half of the photo's longer side."""
    if not wanted.framing.fraction or not thumbnail:
        return False
    with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
        return wanted.framing.fraction * min(image.size) < max(image.size) / 2


def _digest(picture: Picture) -> str:
    if isinstance(picture.content, Path):
        with suppress(OSError), picture.content.open("rb") as file:  # decoding says what is wrong
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _shrunk(image: Image.Image, side: int, quality: int) -> bytes:
    image.thumbnail((side, side))
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=quality)  # by way of an array, to drop all metadata
    return file.getvalue()


def _decoded(picture: Picture, digest: str, wanted: PixelFormat) -> Photo:
    def use(image: Image.Image) -> Photo:
        pixels, preview = to_pixels(image, wanted), _shrunk(image, _PREVIEW_SIDE, 65)
        return Photo(picture.name, digest, pixels, _shrunk(image, _THUMBNAIL_SIDE, 80), preview)

    photo = read_picture(picture, wanted.channels, use)
    if photo is None:
        raise DataError(f"{picture.name} (not an image)")
    if _digest(picture) != digest:
        raise DataError(f"{picture.name} (it changed while it was read)")
    return photo


def read_photos(model: Model, pictures: Sequence[Picture]) -> Iterator[Photo | DataError]:
    """In order, with a progress bar. A photo goes through alone, so that not even rounding depends on the others."""
    key = None
    if model.backbone and model.embeds:
        key = reuse_key((*EXTRACTING_CODE, "classifier/photos"), backbone=model.backbone.identity, bits=model.bits)
    cache = PhotoCache(key)

    def look_up(picture: Picture) -> tuple[Photo, bool]:
        digest = _digest(picture)
        if cached := cache.get(digest):
            return Photo(picture.name, digest, *cached), False
        return _decoded(picture._replace(bits=model.bits), digest, model.pixels), True

    def finish(found: tuple[Photo, bool] | DataError) -> Photo | DataError:
        if isinstance(found, DataError):
            return found
        photo, is_new = found
        if is_new:
            photo = photo._replace(row=model.rows(tf.constant(photo.row[None]))[0].numpy())
            cache.put(*photo[1:])
        return photo

    with closing(cache):
        yield from with_progress(map(finish, in_parallel(look_up, pictures)), len(pictures))
