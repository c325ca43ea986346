"""Random changes to a batch of training images."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

_MOST_STRETCH = 4 / 3  # of a crop's aspect ratio
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


class Augmentation(NamedTuple):
    shift: int  # the most pixels, along each axis
    flip: bool
    crop_area: float = 0.0  # the least share of the area that a crop keeps; 0 takes no crop
    jitter: float = 0.0  # the most by which brightness, contrast and saturation change
    crop_size: int = 0  # the side to which a crop is resized; 0: the image's own

    def crop_and_jitter(self, pixels: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Of one image [side,side,channels], as seven uniform numbers in [0, 1) decide."""
        image, side = Image.fromarray(pixels.squeeze()), len(pixels)
        if self.crop_area:
            area, stretch = 1 - chances[0] * (1 - self.crop_area), _MOST_STRETCH ** (2 * chances[1] - 1)
            size = side * np.sqrt([area * stretch, area / stretch]).clip(max=1)
            corner = chances[2:4] * (side - size)
            box = *corner, *(corner + size).clip(max=side)
            image = image.resize([self.crop_size or side] * 2, Image.Resampling.BILINEAR, box)
        if self.jitter:
            for enhancer, chance in zip(_ENHANCERS, chances[4:], strict=True):
                image = enhancer(image).enhance(1 + self.jitter * (2 * chance - 1))
        return np.asarray(image).reshape(*image.size, -1)
