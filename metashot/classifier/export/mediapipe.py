"""A classifier as one file for MediaPipe's `ImageClassifier`: a fixed input, and one output of probabilities."""

import numpy as np
import tensorflow as tf

from metashot.classifier.export.converters import converting, to_litert
from metashot.classifier.export.metadata import with_metadata
from metashot.classifier.export.serving import class_names, classify_image
from metashot.classifier.export.targets import MAKER
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.model import Model
from metashot.classifier.photos.listings import UNKNOWN, UNSURE
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag

_SIDE = 896  # MediaPipe shrinks a photo with no smoothing, so the model takes many pixels and shrinks them itself


def enlargement(length: int) -> np.ndarray:
    """Builds the matrix [_SIDE,length] by which MediaPipe resizes one side.

    It interpolates linearly, from the first pixel's centre.
    """
    places = np.minimum(np.arange(_SIDE) * length / _SIDE, length - 1)
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(length)))


def _before_enlargement(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Undoes MediaPipe's enlargement.

    Enlarging blurs and shifts a small photo enough to change labels. Least squares undoes it for this size.
    """
    (width, height), planes = size, tf.cast(tf.transpose(image, [0, 2, 1]), tf.float32)
    across, down = (np.linalg.pinv(enlargement(length)).astype(np.float32) for length in size)
    narrow = tf.matmul(tf.reshape(planes, [-1, _SIDE]), across.T)
    small = tf.reshape(tf.matmul(down, tf.reshape(narrow, [_SIDE, -1])), [height, 3, width])
    return tf.cast(tf.clip_by_value(tf.floor(tf.transpose(small, [0, 2, 1]) + 0.5), 0, 255), tf.uint8)


def check_sees_whole_photo(model: Model) -> None:
    if model.pixels.framing.fraction:
        raise UserError(
            f"{Flag('mediapipe')}: this classifier sees the centre of a photo, and MediaPipe squeezes the whole of it. "
            f"Fit it anew without {Flag('nowhole_frame')}."
        )


def as_mediapipe(fitted: Fitted) -> bytes:
    """Converts it for MediaPipe.

    Its output has an entry for `unknown` and `unsure` where they can be labels. Each of those is 0 or 1.
    """
    check_sees_whole_photo(fitted.model)
    names, small_size, refusals = class_names(fitted), fitted.support.small_size, {}
    if fitted.rejection:
        refusals[UNKNOWN] = len(names)
    if fitted.min_probability:
        refusals[UNSURE] = len(names) + 1

    def serve(image: tf.Tensor) -> tf.Tensor:
        with tf.name_scope(MAKER):
            photo = tf.squeeze(image, 0)
            found = classify_image(fitted, _before_enlargement(photo, small_size) if small_size else photo)
            has_class = tf.cast(found["label"][:, None] < len(names), tf.float32)
            refused = [tf.cast(found["label"][:, None] == number, tf.float32) for number in refusals.values()]
            return tf.concat([has_class * found["probabilities"], *refused], 1)

    with converting(fitted, Flag("mediapipe")):
        content = to_litert(fitted, serve, tf.TensorSpec([1, _SIDE, _SIDE, 3], tf.uint8, "image"))
    return with_metadata(content, [*names, *refusals])
