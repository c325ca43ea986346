"""From pictures to a model's rows, through the cache, with two small JPEGs of each."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.classifier.fit.model import Model
from metashot.classifier.photos.altering import ALTERING_VERSION, altered
from metashot.classifier.photos.cache import PhotoCache
from metashot.classifier.photos.views import views_of
from metashot.data.lists.rulings import content_digest
from metashot.data.pixels.decoding import Picture, read_picture
from metashot.data.pixels.parallel import in_threads
from metashot.data.progress import with_progress
from metashot.models.ops.batching import pad_single_image
from metashot.utils.cache import FEATURES_VERSION, PIXELS_VERSION
from metashot.utils.errors import DataError
from metashot.utils.reuse import cache_key

_THUMBNAIL_SIDE, PREVIEW_SIDE = 128, 640


class Photo(NamedTuple):
    name: str
    digest: str  # of its file's bytes; empty if it has no file
    row: np.ndarray
    thumbnail: bytes  # of the whole photo, which an export keeps
    preview: bytes  # larger, for the report


def _digest(picture: Picture) -> str:
    return content_digest(picture.content) if isinstance(picture.content, Path) else ""


def _shrunk(image: Image.Image, side: int, quality: int) -> bytes:
    image.thumbnail((side, side))
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=quality)  # by way of an array, to drop all metadata
    return file.getvalue()


def _decoded(picture: Picture, digest: str, model: Model, alter: bool) -> Photo:
    def use(image: Image.Image) -> Photo:
        if alter:
            return Photo(picture.name, digest, views_of(altered(image), model.pixels, model.sees_centre), b"", b"")
        views, preview = views_of(image, model.pixels, model.sees_centre), _shrunk(image, PREVIEW_SIDE, 60)
        return Photo(picture.name, digest, views, _shrunk(image, _THUMBNAIL_SIDE, 80), preview)

    photo = read_picture(picture, model.pixels.channels, use)
    if photo is None:
        raise DataError(f"{picture.name} (not an image)")
    if _digest(picture) != digest:
        raise DataError(f"{picture.name} (it changed while it was read)")
    return photo


def read_photos(model: Model, pictures: Sequence[Picture], alter: bool = False) -> Iterator[Photo | DataError]:
    """Reads photos in order, with a progress bar. With `alter`, each is changed as on another day.

    A photo goes through alone, so that not even rounding depends on the others.
    """
    key = None
    if model.backbone and model.embeds:
        versions = [PIXELS_VERSION, FEATURES_VERSION, *([ALTERING_VERSION] if alter else [])]
        key = cache_key(
            versions=versions, backbone=model.backbone.identity, bits=model.bits, sees_centre=model.sees_centre
        )
    cache = PhotoCache(key)

    def look_up(picture: Picture) -> tuple[Photo, bool]:
        digest = _digest(picture)
        if cached := cache.get(digest):
            return Photo(picture.name, digest, *cached), False
        return _decoded(picture._replace(bits=model.bits), digest, model, alter), True

    def finish(found: tuple[Photo, bool] | DataError) -> Photo | DataError:
        if isinstance(found, DataError):
            return found
        photo, is_new = found
        if is_new:
            views = pad_single_image(photo.row) if model.backbone and model.backbone.convolves else photo.row
            photo = photo._replace(row=model.rows(tf.constant(views))[0].numpy())
            cache.put(*photo[1:])
        return photo

    with closing(cache):
        yield from with_progress(map(finish, in_threads(look_up, pictures)), len(pictures))
