""" "Matching Networks for One Shot Learning" (Vinyals et al., 2016).

A query attends to the support, after LSTMs have put each row in the context of the others.
"""

from typing import Any

import keras
import tensorflow as tf

from metashot.heads.base import inner_products
from metashot.heads.matching import Matching
from metashot.methods.episodic import EpisodicLearner
from metashot.presets.method_settings import MatchingSettings


class MatchingNetwork(EpisodicLearner):
    name = "matching"
    settings_class = MatchingSettings
    head = Matching()

    def __init__(self, settings: MatchingSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        (width,), inputs = row_shape, {"forward": 1, "backward": 1, "reader": 2} if settings.full_context else {}
        self.model.cells = [
            keras.layers.LSTMCell(width, recurrent_initializer="glorot_uniform", name=name) for name in inputs
        ]
        for cell, widths in zip(self.model.cells, inputs.values(), strict=True):
            cell.build((None, widths * width))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        rows = tf.unstack(support, axis=1)
        for cell, order in zip(self.model.cells[:2], (1, -1), strict=False):
            state, outputs = [tf.zeros_like(rows[0])] * 2, []
            for row in rows[::order]:
                output, state = cell(row, state)
                outputs.append(output)
            support += tf.stack(outputs[::order], 1)
        return super().adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        support, hidden, flat = adapted[0], query, [-1, query.shape[-1]]
        memory = tf.reshape(tf.zeros_like(query), flat)
        for _ in range(support.shape[1] if self.settings.full_context else 0):
            read = tf.nn.softmax(inner_products(hidden, support)) @ support
            both = tf.concat([tf.reshape(query, flat), tf.reshape(read, flat)], -1)
            output, (_, memory) = self.model.cells[2](both, [tf.reshape(hidden, flat), memory])
            hidden = tf.reshape(output, query.shape) + query
        return super().predict(adapted, hidden)
