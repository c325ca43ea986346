"""What a backbone is shown of one photo: the whole of it, and perhaps its centre as well.

The whole photo keeps its edges in sight. Alone, it also gives whatever lies beside the subject too much weight.
Both views are squeezed, so neither depends on the photo's shape, which MediaPipe does not pass on.
"""

import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.data.pixels import decoding
from metashot.data.pixels.decoding import PixelFormat
from metashot.models.ops import resizing

_MARGIN = 8  # the centre lacks one part in this many, on every side


def centre_of(image: Image.Image) -> Image.Image:
    left, top = image.width // _MARGIN, image.height // _MARGIN
    return image.crop((left, top, image.width - left, image.height - top))


def views_of(image: Image.Image, wanted: PixelFormat, with_centre: bool) -> np.ndarray:
    """Makes the views, as uint8 [views,size,size,channels]."""
    views = [image, centre_of(image)] if with_centre else [image]
    return np.stack([decoding.to_pixels(view, wanted) for view in views])


def views_in_a_graph(image: tf.Tensor, wanted: PixelFormat, with_centre: bool) -> tf.Tensor:
    """Computes `views_of`, for an export."""
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    left, top = width // _MARGIN, height // _MARGIN
    views = [image, image[top : height - top, left : width - left]] if with_centre else [image]
    return tf.stack([resizing.to_pixels(view, wanted) for view in views])
