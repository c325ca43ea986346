"""Runs a written 8-bit model on the user's photos, to see what its rounding costs."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from metashot.classifier.export.serving import class_names
from metashot.classifier.fit.fitted import Fitted
from metashot.data.images.decoding import Picture, read_picture
from metashot.data.progress import with_progress
from metashot.utils.errors import DataError
from metashot.utils.runtime import cores

_MOST_PHOTOS = 500
Labeller = Callable[[np.ndarray], str]  # of one image, with a batch axis


class Agreement(NamedTuple):
    same: int  # photos with the full model's label
    photos: int


def onnx_labeller(path: Path) -> Labeller:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes())
    return lambda images: session.run(["label"], {"images": images})[0][0]


def tflite_labeller(path: Path) -> Labeller:
    with warnings.catch_warnings(action="ignore"):  # that LiteRT has a package of its own, which users need not have
        run = tf.lite.Interpreter(model_content=path.read_bytes(), num_threads=cores()).get_signature_runner()
    return lambda images: run(images=images)["label"][0].decode()


def agreement(fitted: Fitted, label: Labeller, pictures: Sequence[Picture]) -> Agreement:
    """On a few hundred of them at most, evenly spread. Unreadable ones do not count."""
    some, names, is_same = pictures[:: -(-len(pictures) // _MOST_PHOTOS)], class_names(fitted), []
    verdicts = list(fitted.judge(some))
    for picture, verdict in with_progress(zip(some, verdicts, strict=True), len(some)):
        if not isinstance(verdict, DataError):
            image = read_picture(picture._replace(bits=fitted.model.bits), 3, np.asarray)
            is_same.append(label(np.asarray(image)[None]) == (verdict.refusal or names[verdict.label]))
    return Agreement(sum(is_same), len(is_same))
