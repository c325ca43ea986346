"""A classifier as a graph from an image to its label, and as a SavedModel, which needs nothing but TensorFlow."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.photos.listings import UNKNOWN, UNSURE
from metashot.classifier.photos.views import views_in_a_graph
from metashot.utils.text import plain

_VALUES = "backbone/{}/.ATTRIBUTES/VARIABLE_VALUE"


def class_names(fitted: Fitted) -> list[str]:
    return [plain(name) for name in fitted.support.class_names]


def classify_image(fitted: Fitted, image: tf.Tensor) -> dict[str, tf.Tensor]:
    model = fitted.model
    return fitted.classify(model.rows(views_in_a_graph(image, model.pixels, model.sees_centre)))


def answer(fitted: Fitted, image: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns what every export says of one image, uint8 [height,width,3]. Each has a batch axis."""
    found = classify_image(fitted, image)
    return {
        "probabilities": found["probabilities"],
        "label": tf.gather([*class_names(fitted), UNKNOWN, UNSURE], found["label"]),
        "probability": tf.reduce_max(found["probabilities"], 1),
        **({"familiarity": found["familiarity"]} if fitted.rejection else {}),
    }


def holder_of_weights(fitted: Fitted) -> tf.Module:
    module, learner, backbone = tf.Module(), fitted.model.learner, fitted.model.backbone
    module.backbone = list(backbone.variables.values()) if backbone and fitted.model.embeds else []
    module.weights = [variable.value for variable in learner.variables.values()] if learner else []
    return module


def write_saved_model(fitted: Fitted, folder: Path) -> None:
    of_one = tf.function(
        lambda image: {name: tensor[0] for name, tensor in answer(fitted, image).items()}, autograph=False
    ).get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))
    outputs = tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), of_one.structured_outputs)

    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        answers = tf.map_fn(lambda image: of_one(image), images, fn_output_signature=outputs, parallel_iterations=1)
        return answers | {"classes": tf.tile([class_names(fitted)], [tf.shape(images)[0], 1])}

    module, signature = holder_of_weights(fitted), [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")]
    module.__call__ = tf.function(serve, input_signature=signature, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), module.__call__, options)


def read_backbone_weights(folder: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Reads a SavedModel's file of values, which holds no program."""
    try:
        with tempfile.TemporaryDirectory() as copy:  # TensorFlow would take the folder's path for a pattern
            shutil.copytree(folder / "variables", Path(copy, "variables"), copy_function=shutil.copyfile)
            values = tf.train.load_checkpoint(str(Path(copy, "variables", "variables")))
            return {name: values.get_tensor(_VALUES.format(number)) for number, name in enumerate(names)}
    except tf.errors.OpError as error:
        raise ValueError(error.message) from None
