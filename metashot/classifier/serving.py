"""A classifier as a SavedModel, which needs nothing but TensorFlow."""

from pathlib import Path

import tensorflow as tf

from metashot.classifier.fitted import Fitted
from metashot.data.images.decoding import Crop, PixelFormat
from metashot.text import plain

_KERNELS = {"lanczos": "lanczos3", "bicubic": "keyscubic", "bilinear": "triangle", "box": "box"}
_GREY_WEIGHTS = (19595, 38470, 7471)  # Pillow's, in 65,536ths


def _span(length: tf.Tensor, shortest: tf.Tensor, size: int, crop: Crop | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The scale and shift along one side."""
    resized, margin = tf.constant(size), tf.constant(0.0)
    if crop:
        resized = int(size / crop.fraction) * length // shortest
        margin = (tf.round if crop.rounds_margin else tf.floor)(tf.cast(resized - size, tf.float32) / 2)
    return tf.cast(resized / length, tf.float32), -margin


def to_pixels(image: tf.Tensor, wanted: PixelFormat) -> tf.Tensor:
    """`decoding.to_pixels` as a graph, of uint8 RGB [height,width,3]. It differs by rounding only."""
    size, crop = wanted.size, wanted.crop
    if wanted.channels == 1:
        grey = tf.reduce_sum(tf.cast(image, tf.int32) * _GREY_WEIGHTS, -1, keepdims=True)
        image = tf.cast((grey + 2**15) // 2**16, tf.uint8)

    def resample(images: tf.Tensor, **geometry: list[tf.Tensor | float]) -> tf.Tensor:
        kernel = _KERNELS[crop.filter if crop else "lanczos"]
        resampled = tf.raw_ops.ScaleAndTranslate(images=images, **geometry, kernel_type=kernel)
        return tf.saturate_cast(resampled + 0.5, tf.uint8)

    height, width = tf.shape(image)[0], tf.shape(image)[1]
    (y_scale, y_shift), (x_scale, x_shift) = (
        _span(side, tf.minimum(height, width), size, crop) for side in (height, width)
    )
    narrow = resample(image[None], size=[height, size], scale=[1.0, x_scale], translation=[0.0, x_shift])
    pixels = resample(narrow, size=[size, size], scale=[y_scale, 1.0], translation=[y_shift, 0.0])
    pixels = tf.reshape(pixels, [size, size, wanted.channels])
    return 255 - pixels if wanted.inverted else pixels


def write_saved_model(fitted: Fitted, folder: Path) -> None:
    names = [plain(name) for name in fitted.support.class_names]

    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = tf.map_fn(
            lambda image: fitted.classify(to_pixels(image, fitted.model.pixels))[0],
            images,
            fn_output_signature=tf.TensorSpec([len(names)]),
            parallel_iterations=1,
        )
        return {
            "label": tf.gather(names, tf.argmax(probabilities, 1)),
            "probability": tf.reduce_max(probabilities, 1),
            "classes": tf.tile([names], [tf.shape(images)[0], 1]),
            "probabilities": probabilities,
        }

    module, learner = tf.Module(), fitted.model.learner
    module.weights = [variable.value for variable in learner.variables.values()] if learner else []
    signature = [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")]
    module.__call__ = tf.function(serve, input_signature=signature, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), module.__call__, options)
