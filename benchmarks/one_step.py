"""Scores what one gradient step makes of an output layer that starts at zero, on the features that RAML is given.

python -m benchmarks.one_step RESULT.json
"""

import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

import metashot
from metashot.heads.base import l2_normalize
from metashot.heads.centroid import Centroid
from metashot.utils.files import write_json


class OneStep(Centroid):
    """The step adds each class's rows to its weights. The centroid also scales their sum to unit length."""

    name = "one_step"

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        centre = self.centre(support)
        return centre, tf.matmul(tf.one_hot(labels, way), l2_normalize(support - centre), transpose_a=True)


if __name__ == "__main__":
    metashot.register(OneStep)
    result = metashot.evaluate(
        method=OneStep.name, backbone="trained://conv4_mini", dataset="mini", shot=5, tasks=2_000
    )
    write_json(Path(sys.argv[1]), result)
