"""From an image file, however it was saved, to the pixels that a viewer would show."""

import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pillow_heif
import xxhash
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from metashot.data.pixels import depth, salvage
from metashot.data.pixels.depth import DeepImage
from metashot.data.pixels.parallel import in_processes, in_threads
from metashot.utils.errors import DataError
from metashot.utils.files import is_named_as_image

MAX_PIXELS = 300_000_000
BEST_JPEG_QUALITY = 95  # that pre-training compresses at; higher ones change next to nothing
# Not all that Pillow reads: some of its formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
Made = TypeVar("Made")

# A camera's raw file is often a TIFF whose first image is only a thumbnail.
_RAW_SUFFIXES = frozenset(".3fr .arw .cr2 .cr3 .dng .erf .iiq .nef .nrw .orf .pef .raf .rw2 .sr2 .srw".split())  # noqa: SIM905
# What undoes each EXIF orientation. ImageOps.exif_transpose would also write the metadata again, which fails
# on damaged metadata, and would not know that of an image that was made anew from deeper samples.
_UPRIGHT = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))
_TIFF = (b"II*\0", b"MM\0*")
_limit_lock, _callers_limits = threading.Lock(), list[int | None]()

pillow_heif.register_heif_opener()


class Picture(NamedTuple):
    name: str  # says where it is, in messages
    content: Path | bytes | np.ndarray | Image.Image
    bits: int = 0  # the depth of its set, in case it has more than 8 bits and does not state how many


class Crop(NamedTuple):
    """PyTorch's usual evaluation transform: resize the shorter side, then cut out the centre."""

    fraction: float | None  # of the shorter side that is kept; None squeezes the whole image
    filter: str  # one of Pillow's
    rounds_margin: bool = False  # torchvision rounds half a pixel to even; transformers rounds it down


WHOLE = Crop(None, "lanczos")


class PixelFormat(NamedTuple):
    size: int
    channels: int
    inverted: bool = False
    crop: Crop | None = None  # None is `WHOLE`

    @property
    def framing(self) -> Crop:
        return self.crop or WHOLE


@contextmanager
def _with_our_pixel_limit() -> Iterator[None]:
    """Lifts Pillow's limit on pixels, which is for the whole process and below a phone's 200 megapixels.

    The last reader puts it back.
    """
    with _limit_lock:
        _callers_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _callers_limits.pop()


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # damaged metadata raises many kinds, and leaves the pixels sound
        return _UPRIGHT.get(int(image.getexif()[ExifTags.Base.Orientation]))
    return None


def _as_shown(image: Image.Image | DeepImage, turn: Image.Transpose | None, channels: int, bits: int) -> Image.Image:
    if isinstance(image, DeepImage):
        image = image.eight_bits(bits)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    return image if turn is None else image.transpose(turn)


def _resized(image: Image.Image, size: int, crop: Crop) -> Image.Image:
    if crop.fraction is None:
        return image.resize((size, size), Image.Resampling[crop.filter.upper()])
    shorter = int(size / crop.fraction)

    def span(length: int) -> tuple[float, float]:
        resized = shorter * length // min(image.size)
        margin = round((resized - size) / 2) if crop.rounds_margin else (resized - size) // 2
        return margin * length / resized, (margin + size) * length / resized

    (left, right), (top, bottom) = map(span, image.size)
    return image.resize((size, size), Image.Resampling[crop.filter.upper()], (left, top, right, bottom))


def to_pixels(image: Image.Image, wanted: PixelFormat) -> np.ndarray:
    """Turns an image that `read_picture` gave into uint8 [size,size,channels]."""
    pixels = np.asarray(_resized(image, wanted.size, wanted.framing)).reshape(wanted.size, wanted.size, wanted.channels)
    return 255 - pixels if wanted.inverted else pixels


def _open(content: Path | bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)


def _bytes(content: Path | bytes, count: int | None = None) -> bytes:
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        return file.read(count)


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise DataError(f"{image.width}×{image.height} is past the limit of {MAX_PIXELS:,} pixels")


def _from_file(content: Path | bytes, files: ExitStack) -> tuple[Image.Image | DeepImage, Image.Transpose | None]:
    try:
        image: Image.Image = files.enter_context(_open(content))
        _check_size(image)
        is_deep = depth.has_deep_colour(image)
        image.load()
    except (OSError, ValueError, SyntaxError) as error:
        start = _bytes(content, 8)
        if start.startswith(_TIFF) and isinstance(error, UnidentifiedImageError):
            raise DataError("a kind of TIFF that cannot be read, or a damaged one. Save it as PNG") from None
        if not start.startswith((salvage.JPEG, salvage.PNG)):
            raise
        image, is_deep = salvage.salvaged(_bytes(content)), False
    else:
        if salvage.may_lack_rows(image):
            salvage.whole_jpeg(_bytes(content))
    return depth.deep_colour(image, _open(content)) if is_deep else image, _turn(image)


def _loaded(picture: Picture, files: ExitStack) -> tuple[Image.Image | DeepImage, Image.Transpose | None]:
    content = picture.content
    if isinstance(content, np.ndarray) and content.dtype == np.uint16:
        return DeepImage(content.squeeze(), 16), None
    if isinstance(content, Path | bytes):
        image, turn = _from_file(content, files)
    else:
        image = Image.fromarray(content.squeeze()) if isinstance(content, np.ndarray) else content
        _check_size(image)
        image.load()
        turn = _turn(image)
    if isinstance(image, Image.Image) and image.mode.startswith(("I", "F")):
        return depth.deep_grey(image), turn
    return image, turn


def is_raw(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _RAW_SUFFIXES


def is_image(path: Path) -> bool:
    """Recognises an image by its name or, failing that, its first bytes. A damaged image is one too."""
    if is_raw(path.name):
        return False
    try:
        if not is_named_as_image(path.name):
            _open(path).close()
    except (UnidentifiedImageError, FileNotFoundError):
        return False
    except Exception:  # reading it will say what is wrong
        return True
    return True


def read_picture(picture: Picture, channels: int, use: Callable[[Image.Image], Made]) -> Made | None:
    """Returns what `use` makes of the upright image; or None for a file that is no image, nor named as one."""
    if is_raw(picture.name):
        return None
    try:
        with _with_our_pixel_limit(), ExitStack() as files:
            return use(_as_shown(*_loaded(picture, files), channels, picture.bits))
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


def decode_in_parallel(pictures: Iterable[Picture], wanted: PixelFormat) -> Iterator[np.ndarray | DataError | None]:
    return in_threads(lambda picture: decode(picture, wanted), pictures)


def _digest(image: Image.Image) -> int:
    return xxhash.xxh3_64_intdigest((image if image.mode == "RGB" else image.convert("RGB")).tobytes())


def decode_with_digests(
    pictures: Iterable[Picture], wanted: PixelFormat
) -> Iterator[tuple[np.ndarray, int] | DataError | None]:
    """Decodes pictures, and digests each before it is resized, so that a copy is known in any lossless format."""

    def use(image: Image.Image) -> tuple[np.ndarray, int]:
        return to_pixels(image, wanted), _digest(image)

    return in_processes(lambda picture: read_picture(picture, wanted.channels, use), pictures)


def _needed_bits(picture: Picture) -> int:
    content = picture.content
    if picture.name.lower().endswith((".jpg", ".jpeg")) or is_raw(picture.name):
        return 0
    with suppress(Exception):  # reading it will say what is wrong
        if not isinstance(content, Path | bytes) or depth.may_be_deep(_bytes(content, 32)):
            with _with_our_pixel_limit(), ExitStack() as files:
                image, _ = _loaded(picture, files)
                return image.needed_bits if isinstance(image, DeepImage) else 0
    return 0


def depth_of_set(pictures: Sequence[Picture]) -> int:
    """Returns the `bits` for all of these pictures, or 0 if none needs any."""
    return max(map(_needed_bits, pictures), default=0)
