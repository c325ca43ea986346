"""Runs a written 8-bit model on the user's photos, to see what its rounding costs."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from metashot.classifier.export.serving import class_names
from metashot.classifier.fit.fitted import Fitted
from metashot.data.pixels.decoding import Picture, read_picture
from metashot.data.progress import with_progress
from metashot.utils.errors import DataError
from metashot.utils.runtime import cores

_MOST_PHOTOS = 500
Labeller = Callable[[np.ndarray], str]  # of one image, with a batch axis


def onnx_labeller(path: Path) -> Labeller:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes())
    return lambda images: session.run(["label"], {"images": images})[0][0]


def tflite_labeller(path: Path) -> Labeller:
    with warnings.catch_warnings(action="ignore"):  # that LiteRT has a package of its own, which users need not have
        run = tf.lite.Interpreter(model_content=path.read_bytes(), num_threads=cores()).get_signature_runner()
    return lambda images: run(images=images)["label"][0].decode()


def full_models_labels(fitted: Fitted, pictures: Sequence[Picture]) -> list[tuple[Picture, str]]:
    """Labels a few hundred pictures at most, evenly spread. Unreadable ones are left out."""
    some, names = pictures[:: -(-len(pictures) // _MOST_PHOTOS)], class_names(fitted)
    return [
        (picture._replace(bits=fitted.model.bits), verdict.refusal or names[verdict.label])
        for picture, verdict in zip(some, fitted.judge(some), strict=True)
        if not isinstance(verdict, DataError)
    ]


def count_agreeing(label: Labeller, labelled: Sequence[tuple[Picture, str]]) -> int:
    return sum(
        label(np.asarray(read_picture(picture, 3, np.asarray))[None]) == expected
        for picture, expected in with_progress(labelled, len(labelled))
    )
