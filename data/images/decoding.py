"""From an image file, however it was saved, to the pixels that a viewer would show."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import DataError

MAX_PIXELS = 300_000_000
# Not all that Pillow reads: some of its formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
}
_PICTURES_A_JOB = 10
_JOBS_AT_ONCE = 32
Made = TypeVar("Made")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below a phone's 200 megapixels
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Picture(NamedTuple):
    name: str  # says where it is, in messages
    content: Path | bytes | np.ndarray | Image.Image


class Crop(NamedTuple):
    """PyTorch's usual evaluation transform: resize the shorter side, then cut out the centre."""

    fraction: float  # of the shorter side that is kept
    filter: str  # one of Pillow's
    rounds_margin: bool  # torchvision rounds half a pixel to even; transformers rounds it down


class PixelFormat(NamedTuple):
    size: int
    channels: int
    inverted: bool = False
    crop: Crop | None = None  # None squeezes the whole image


def is_named_as_image(name: str) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES


def _upright_pixels(image: Image.Image, channels: int) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, so their range is unknown")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip, not scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if channels == 3 else "L")


def _resized(image: Image.Image, size: int, crop: Crop | None) -> Image.Image:
    if crop is None:
        return image.resize((size, size), Image.Resampling.LANCZOS)
    shorter = int(size / crop.fraction)

    def span(length: int) -> tuple[float, float]:
        resized = shorter * length // min(image.size)
        margin = round((resized - size) / 2) if crop.rounds_margin else (resized - size) // 2
        return margin * length / resized, (margin + size) * length / resized

    (left, right), (top, bottom) = map(span, image.size)
    return image.resize((size, size), Image.Resampling[crop.filter.upper()], (left, top, right, bottom))


def to_pixels(image: Image.Image, wanted: PixelFormat) -> np.ndarray:
    """uint8 [size,size,channels], of an image that `read_picture` gave."""
    pixels = np.asarray(_resized(image, wanted.size, wanted.crop)).reshape(wanted.size, wanted.size, wanted.channels)
    return 255 - pixels if wanted.inverted else pixels


def _open(content: Path | bytes | np.ndarray | Image.Image) -> AbstractContextManager[Image.Image]:
    if isinstance(content, Image.Image):
        return nullcontext(content)
    if isinstance(content, np.ndarray):
        return Image.fromarray(content)
    return Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)


def is_image(path: Path) -> bool:
    """By its name or, failing that, its first bytes. A damaged image is one too."""
    try:
        if not is_named_as_image(path.name):
            Image.open(path, formats=_FORMATS).close()
    except (UnidentifiedImageError, FileNotFoundError):
        return False
    except Exception:  # reading it will say what is wrong
        return True
    return True


def read_picture(picture: Picture, channels: int, use: Callable[[Image.Image], Made]) -> Made | None:
    """What `use` makes of the upright image; or None for a stray file, which neither is one nor is named as one."""
    try:
        with _open(picture.content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is past the limit of {MAX_PIXELS:,} pixels")
            is_callers = image is picture.content
            return use(_upright_pixels(image.copy() if is_callers else image, channels))
    except UnidentifiedImageError:
        if not is_named_as_image(picture.name):
            return None
        raise DataError(f"{picture.name} (not an image)") from None
    except Image.DecompressionBombError:
        raise DataError(f"{picture.name} (past the limit of {MAX_PIXELS:,} pixels)") from None
    except Exception as error:  # decoders raise many kinds on damaged bytes
        raise DataError(f"{picture.name} ({getattr(error, 'strerror', None) or str(error).strip()})") from None


def decode(picture: Picture, wanted: PixelFormat) -> np.ndarray | None:
    return read_picture(picture, wanted.channels, lambda image: to_pixels(image, wanted))


def in_parallel(read: Callable[[Picture], Made], pictures: Iterable[Picture]) -> Iterator[Made | DataError]:
    """What `read` returns or raises for each, in order. It reads a bounded number ahead."""

    def attempt(picture: Picture) -> Made | DataError:
        try:
            return read(picture)
        except DataError as error:
            return DataError(str(error))  # without the traceback, which holds the image

    remaining = iter(pictures)
    jobs = iter(lambda: list(islice(remaining, _PICTURES_A_JOB)), [])
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        while wave := list(islice(jobs, _JOBS_AT_ONCE)):
            yield from chain.from_iterable(pool.map(lambda job: list(map(attempt, job)), wave))


def decode_in_parallel(pictures: Iterable[Picture], wanted: PixelFormat) -> Iterator[np.ndarray | DataError | None]:
    return in_parallel(lambda picture: decode(picture, wanted), pictures)
