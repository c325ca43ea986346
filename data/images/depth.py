"""From samples of more than 8 bits, which Pillow would clip or cut short, to the 8 that a viewer shows."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}


def eight_bits(samples: np.ndarray, bits: int) -> np.ndarray:
    """Cameras store 12 bits in 16. So unused bits are dropped, four at a time: just where it would be near black."""
    if samples.min() < 0:
        raise ValueError("it has negative pixels, so its black is unknown. Save it with 8 or 16 unsigned bits")
    used = min(bits, max(8, -(-int(samples.max()).bit_length() // 4) * 4))
    return (samples >> (used - 8)).astype(np.uint8)


def _raw_mode(tile: ImageFile._Tile) -> object:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def has_deep_colour(image: Image.Image) -> bool:
    """Only before it is loaded."""
    return any(_raw_mode(tile) in _OTHER_BYTE for tile in getattr(image, "tile", []))


def _low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps each colour sample's high byte, so reading in the other byte order gives the low one."""
    with image:
        for number, tile in enumerate(image.tile):
            other = _OTHER_BYTE[str(_raw_mode(tile))]
            image.tile[number] = tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
        return np.asarray(image)


def _on_white(pixels: np.ndarray, samples: np.ndarray, clear: object) -> Image.Image:
    if clear is not None:
        pixels[(np.atleast_3d(samples) == clear).all(-1)] = 255
    return Image.fromarray(pixels)


def from_deep_colour(image: Image.Image, open_again: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    high, clear = np.asarray(image), image.info.get("transparency")
    if high.max() >= 16 and clear is None:
        return image
    samples = high.astype(np.uint16) << 8 | _low_bytes(open_again())
    return _on_white(eight_bits(samples, 16), samples, clear)


def from_deep_grey(image: Image.Image) -> Image.Image:
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    is_signed, bits = tags.get(_SAMPLE_FORMAT, (1,))[0] == 2, tags.get(_BITS, (8 * samples.itemsize,))[0]
    if image.mode == "F":
        if not 0 <= samples.min() <= samples.max() <= 1:
            raise ValueError("its pixels are floating-point and not from 0 to 1, so its white is unknown")
        pixels = np.rint(255 * samples).astype(np.uint8)
    else:
        unsigned = samples.view(np.uint32) if bits == 32 and tags and not is_signed else samples
        pixels = eight_bits(unsigned, bits - is_signed)
    white_is_zero = tags.get(_PHOTOMETRIC) == 0
    return _on_white(255 - pixels if white_is_zero else pixels, samples, image.info.get("transparency"))
