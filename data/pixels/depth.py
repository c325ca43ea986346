"""From samples of more than 8 bits, which Pillow would clip or cut short, to the 8 that a viewer shows.

A file that states its depth is scaled by that. But cameras also store 10 or 12 bits in 16 and say nothing, so the
images of a set share the depth that its brightest sample needs.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile

_BITS, _PHOTOMETRIC, _MOST, _SAMPLE_FORMAT = 258, 262, 281, 339  # TIFF's tags
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
_PNG_DEPTH_BYTE = 24


class DeepImage(NamedTuple):
    samples: np.ndarray
    container_bits: int
    stated_bits: int = 0
    white_is_zero: bool = False
    transparent: object = None  # the sample value that is

    @property
    def needed_bits(self) -> int:
        """An even number, as a sensor's is; or 0 if the file states its own."""
        if self.samples.min() < 0:
            raise ValueError("it has negative pixels, so its black is unknown. Save it with 8 or 16 unsigned bits")
        used = int(self.samples.max()).bit_length()
        return 0 if self.stated_bits else min(self.container_bits, max(8, used + used % 2))

    def eight_bits(self, bits_of_set: int) -> Image.Image:
        """Scales an image to 8 bits, by its set's depth or else its own."""
        own = self.needed_bits
        bits = self.stated_bits or min(bits_of_set, self.container_bits) or own
        pixels = np.minimum(self.samples >> (bits - 8), 255).astype(np.uint8)
        if self.white_is_zero:
            pixels = 255 - pixels
        if self.transparent is not None:
            pixels[(np.atleast_3d(self.samples) == self.transparent).all(-1)] = 255
        return Image.fromarray(pixels)


def may_be_deep(start: bytes) -> bool:
    """Says from a file's first 32 bytes whether it may have more than 8 bits."""
    is_deep_png = start.startswith(b"\x89PNG") and start[_PNG_DEPTH_BYTE : _PNG_DEPTH_BYTE + 1] == b"\x10"
    return is_deep_png or start.startswith((b"II", b"MM", b"P5", b"P2"))


def _raw_mode(tile: ImageFile._Tile) -> object:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def has_deep_colour(image: Image.Image) -> bool:
    """Says whether an image that is not yet loaded has colours of more than 8 bits."""
    return any(_raw_mode(tile) in _OTHER_BYTE for tile in getattr(image, "tile", []))


def _low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Reads each colour sample's low byte.

    Pillow keeps each colour sample's high byte, so reading in the other byte order gives the low one.
    """
    with image:
        for number, tile in enumerate(image.tile):
            other = _OTHER_BYTE[str(_raw_mode(tile))]
            image.tile[number] = tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
        return np.asarray(image)


def _stated_bits(image: Image.Image, container_bits: int) -> int:
    if image.format == "PPM":  # Pillow stretches its stated maximum to 16 bits
        return 16
    if container_bits < 15:
        return container_bits
    most = int(np.max(getattr(image, "tag_v2", {}).get(_MOST, 0)))
    is_a_depth = most & (most + 1) == 0 and 255 <= most < 2**container_bits - 1  # and not one image's brightest
    return most.bit_length() if is_a_depth else 0


def deep_colour(image: Image.Image, opened_again: ImageFile.ImageFile) -> DeepImage:
    samples = np.asarray(image).astype(np.uint16) << 8 | _low_bytes(opened_again)
    return DeepImage(samples, 16, _stated_bits(image, 16), transparent=image.info.get("transparency"))


def deep_grey(image: Image.Image) -> DeepImage:
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    white_is_zero = tags.get(_PHOTOMETRIC) == 0
    if image.mode == "F":
        if not 0 <= samples.min() <= samples.max() <= 1:
            raise ValueError("its pixels are floating-point and not from 0 to 1, so its white is unknown")
        return DeepImage(np.rint(255 * samples).astype(np.uint8), 8, 8, white_is_zero)
    is_signed = tags.get(_SAMPLE_FORMAT, (1,))[0] == 2
    bits = tags.get(_BITS, (8 * samples.itemsize,))[0]
    if bits == 32 and tags and not is_signed:
        samples = samples.view(np.uint32)
    bits -= is_signed
    return DeepImage(samples, bits, _stated_bits(image, bits), white_is_zero, image.info.get("transparency"))
