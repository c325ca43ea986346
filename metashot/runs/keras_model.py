"""A trained run as one Keras model."""

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metashot.backbones.backbone import Backbone
from metashot.data.episodes import Episodes
from metashot.data.pixels.decoding import PixelFormat
from metashot.methods.base import HELD
from metashot.methods.catalogue import build_learner
from metashot.models.backbones.hub import stored_variables
from metashot.models.network import as_vectors, drawn_key
from metashot.models.ops import batching
from metashot.models.ops.resizing import to_pixels
from metashot.models.pixels import as_bytes
from metashot.presets.catalogue import SETTINGS_CLASSES
from metashot.presets.settings import Settings
from metashot.runs import upgrade
from metashot.runs.checkpoint import Checkpoint, Progress, Run
from metashot.runs.fitting import Fittable
from metashot.runs.folder import GIVEN, Trained
from metashot.runs.restoring import stored_backbone
from metashot.utils.errors import DAMAGED_ARCHIVE, UserError
from metashot.utils.flags import Flag

_NUMBERS_AT_ONCE = 2**23


def _without_weights(stated: dict[str, Any]) -> Backbone:
    return Backbone.from_json(stated, {name: np.zeros(shape, np.float32) for name, shape in stated.get("shapes", ())})


@keras.saving.register_keras_serializable("metashot")
class FewShotModel(Fittable):
    """Called on `(support, support_labels, query)`, it gives the logits [tasks, queries, way].

    Rows are images or features, as in `metashot.episodes`. Called eagerly, it takes the way from the labels; in a
    graph, such as that of `predict`, it uses the attribute `way`.
    """

    def __init__(
        self,
        method: str,
        settings: dict[str, Any],
        row_shape: Sequence[int],
        backbone: dict[str, Any] | None,
        way: int | None = None,
        flat: bool = False,
        has_stored_names: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if method not in SETTINGS_CLASSES:
            raise UserError(f"This model is of the method {method!r}. Register that before loading it.")
        chosen = SETTINGS_CLASSES[method](**settings)
        stored = _without_weights(backbone) if backbone else None
        assert isinstance(chosen, Settings)
        self.way, self._described = way or chosen.way, _Untracked(method, settings, list(row_shape), backbone)
        self.learner = build_learner(chosen, tuple(row_shape), stored.build if stored else None)
        self._flat = flat  # see `upgrade.keras_config`
        self._has_stored_names = has_stored_names
        if has_stored_names:
            upgrade.name_as_stored(self.learner.model)
        self.parts = [] if flat else self.learner.layers
        in_parts = {id(variable) for layer in self.parts for variable in layer.variables}
        self.learned = [
            variable
            for name, variable in self.learner.variables.items()
            if id(variable) not in in_parts and not (flat and name.startswith(HELD))
        ]
        self.frozen = stored.build() if stored and not chosen.trains_backbone else None
        if self.frozen:
            self.frozen.trainable = False
        own = PixelFormat(row_shape[0], row_shape[-1]) if len(row_shape) == 3 else None
        self._described.pixels = stored.pixels._replace(inverted=False) if stored else own
        self._note_what_trains()
        self.built = True

    def get_config(self) -> dict[str, Any]:
        forms = {"flat": self._flat, "has_stored_names": self._has_stored_names}
        return {"name": self.name, "way": self.way, **forms, "run": json.dumps(self._described.arguments)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FewShotModel":
        config = upgrade.keras_config(config)
        method, settings, row_shape, backbone = json.loads(config["run"])
        return cls(
            method,
            settings,
            row_shape,
            backbone,
            config["way"],
            config["flat"],
            config["has_stored_names"],
            name=config["name"],
        )

    def summary(self, *arguments: Any, **named: Any) -> None:
        """Lists the learner's layers, also those inside others."""
        super().summary(*arguments, **{"expand_nested": True} | named)

    def _rows(self, rows: tf.Tensor) -> tf.Tensor:
        """Turns one task's images or features into the learner's rows, with a batch axis."""
        wanted = self._described.pixels
        if len(rows.shape) == 2:
            return rows[None]
        if wanted is None:
            raise UserError("This model takes features [tasks, rows, width], and was given images.")
        images = rows
        if images.shape[1:] != (wanted.size, wanted.size, wanted.channels):
            colour = tf.image.grayscale_to_rgb(images) if images.shape[-1] == 1 else images
            images = tf.map_fn(lambda image: to_pixels(image, wanted), colour)
        return (as_vectors(self.frozen(images, training=False)) if self.frozen else images)[None]

    def rows_of(self, half: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(half, [-1, *half.shape[2:]])
        rows = self._rows(as_bytes(rows) if len(half.shape) > 3 else tf.cast(rows, tf.float32))[0]
        row_shape = self._described.arguments[2]
        if list(rows.shape[1:]) != row_shape:
            raise UserError(f"This model takes rows of the shape {row_shape}, and was given {list(rows.shape[1:])}.")
        return tf.reshape(rows, [*half.shape[:2], *row_shape])

    def _logits_of_features(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor, way: int) -> tf.Tensor:
        """Takes many tasks at once, since each eager operation costs more than its arithmetic."""
        episodes = Episodes(support, labels, query, tf.zeros(query.shape[:2], tf.int32), None)
        shape = (way, -(-support.shape[1] // way), -(-query.shape[1] // way))
        at_once = max(
            1, _NUMBERS_AT_ONCE // max(1, self.learner.largest_tensor_size(*shape), math.prod(query.shape[1:]))
        )
        logits = []
        with batching.tasks(vectorized=False):
            for first in range(0, support.shape[0], at_once):
                some = Episodes(*(None if part is None else part[first : first + at_once] for part in episodes))
                logits.append(self.learner.logits(some, way))
        return tf.concat(logits, 0)

    def call(self, inputs: Sequence[tf.Tensor], training: bool | None = None) -> tf.Tensor:
        support, labels, query = inputs
        if len(support.shape) > 3:
            support, query = as_bytes(support), as_bytes(query)
        labels, way = tf.cast(labels, tf.int32), self.way
        if tf.executing_eagerly() and not self.learner.fixed_way:
            way = int(tf.reduce_max(labels)) + 1
        tf.debugging.assert_less(labels, way, f"This model tells {way} classes apart, and a label is past that.")

        def of_task(task: Sequence[tf.Tensor]) -> tf.Tensor:
            rows, queries = self._rows(task[0]), self._rows(task[2])
            unknown = tf.zeros(queries.shape[:2], tf.int32)
            episodes = Episodes(rows, task[1][None], queries, unknown, drawn_key(None, training, 1))
            with batching.tasks(vectorized=False):
                if not training:
                    return self.learner.logits(episodes, way)[0]
                with self.learner.training_mode(episodes.key[0]) as layers:
                    logits = self.learner.training_logits(episodes, way)[0]
                self.learner.track(layers.statistics())
                return logits

        if tf.executing_eagerly() and not training and len(support.shape) == 3:
            return self._logits_of_features(support, labels, query, way)
        of_task = tf.autograph.experimental.do_not_convert(of_task)
        logits = tf.TensorSpec([query.shape[1], way], self.compute_dtype)
        return tf.map_fn(of_task, (support, labels, query), fn_output_signature=logits, parallel_iterations=1)


class _Untracked:
    """Keras would wrap a dict or a list that a model holds, and look for layers in it."""

    pixels: PixelFormat | None
    backbone: Backbone | None = None  # with its weights, unless the model came from a file
    data_dir = ""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


def new_model(
    name: str, settings: Settings, row_shape: Sequence[int], backbone: Backbone | None, data_dir: str
) -> FewShotModel:
    """Builds a model with its first weights, and with those of any pre-trained backbone."""
    stated = backbone.to_json() if backbone else None
    if backbone and stated and backbone.is_function:  # whose architecture does not state them
        stated["shapes"] = [[name, array.shape] for name, array in backbone.weights.items()]
    model = FewShotModel(settings.method, asdict(settings), row_shape, stated, name=name)
    model._described.backbone = backbone
    model._described.data_dir = data_dir
    if backbone and model.frozen:
        built = backbone.build()
        built.trainable = False  # which orders the weights
        model.frozen.set_weights(built.get_weights())
    elif backbone:
        first = build_learner(settings, tuple(row_shape), backbone.build).variables
        for path, variable in model.learner.variables.items():
            variable.assign(first[path])
    return model


def model_of(trained: Trained) -> FewShotModel:
    run = trained.run
    assert isinstance(run.settings, Settings)
    model = new_model(run.settings.method, run.settings, run.data["row_shape"], stored_backbone(trained), run.data_dir)
    trained.checkpoint.restore("weights", model.learner.variables)
    return model


def read_model(path: Path, flag: Flag | str) -> keras.Model | None:
    """Opens a `.keras` file in safe mode, if it is one of our models."""
    try:
        with zipfile.ZipFile(path) as archive:
            if json.loads(archive.read("config.json")).get("class_name") != FewShotModel.__name__:
                return None
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (*DAMAGED_ARCHIVE, KeyError, TypeError) as error:
        raise UserError(f"{flag}: {path} is damaged, or its method has changed ({str(error)[:200]}).") from None


def _backbone_of(model: FewShotModel) -> Backbone | None:
    stated = model._described.arguments[3]
    if model._described.backbone or not stated:
        return model._described.backbone
    backbone = _without_weights(stated)
    if not model.frozen:
        return backbone  # the learner has its weights
    built = backbone.build()
    variables = stored_variables(built)
    built.trainable = False  # which orders the weights
    built.set_weights(model.frozen.get_weights())
    return replace(backbone, weights={name: variable.numpy() for name, variable in variables.items()})


def as_trained(model: FewShotModel) -> Trained:
    """Describes a model as a run whose training is unknown."""
    settings = model.learner.settings
    backbone = _backbone_of(model)
    data = {"name": settings.dataset, "origin": "unknown", "row_shape": model._described.arguments[2], "splits": {}}
    data |= {"backbone": backbone.provenance()} if backbone else {}
    run = Run(model.name, settings, data, model._described.data_dir)
    arrays = {f"weights/{name}": np.asarray(variable.numpy()) for name, variable in model.learner.variables.items()}
    checkpoint = Checkpoint(Path(model.name), run, Progress(), arrays)
    return Trained(checkpoint, run.data_dir, GIVEN, checkpoint.progress, backbone)
