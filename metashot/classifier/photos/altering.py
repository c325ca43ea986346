"""A photo as it might have been taken on another day: dimmed, turned, blurred and cropped."""

import math

import numpy as np
import xxhash
from PIL import Image, ImageEnhance, ImageFilter

ALTERING_VERSION = 1  # the cache keeps the features of altered photos
_SIDE = 640
_LEAST_BRIGHTNESS = 0.5
_MOST_DEGREES = 20
_MOST_BLUR = 0.008  # of the longer side
_LEAST_CROP = 0.8  # of each side of what the turn leaves


def altered(image: Image.Image) -> Image.Image:
    """Changes a photo in all four ways, by amounts that depend only on its pixels."""
    image = image.copy()
    image.thumbnail((_SIDE, _SIDE))
    random = np.random.default_rng(xxhash.xxh64_intdigest(image.tobytes()))
    degrees = random.uniform(-_MOST_DEGREES, _MOST_DEGREES)
    angle = math.radians(abs(degrees))
    size = np.array(image.size)
    inside = size / (math.cos(angle) + math.sin(angle) * size.max() / size.min())  # no blank corner shows in it
    kept = np.maximum(inside * random.uniform(_LEAST_CROP, 1), 1)
    left, top = np.floor((size - inside) / 2 + random.random(2) * np.maximum(inside - kept, 0)).tolist()
    image = image.rotate(degrees, Image.Resampling.BICUBIC)
    image = image.crop((left, top, left + math.ceil(kept[0]), top + math.ceil(kept[1])))
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0, _MOST_BLUR * max(image.size))))
    return ImageEnhance.Brightness(image).enhance(random.uniform(_LEAST_BRIGHTNESS, 1))
