"""The execution plan: how many tasks go through at once, and whether XLA compiles them. It changes no result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from metashot.heads.predictor import Predictor
from metashot.models.ops import batching
from metashot.models.ops.purpose import Purpose, tuned_for

TESTED_ON_A_GPU = 16  # tasks at once, if they fit
_NUMBERS_IN_CACHE, _NUMBERS_NEAR_A_CORE, _MOST_IN_A_GROUP = 2_000_000, 220_000, 16
_NUMBERS_FOR_TWO_CORES = 64_000  # pixels of a task's queries; a smaller task cannot keep two cores busy
_MOST_LOGITS = 64_000  # larger tasks are tested fewer at a time, which bounds memory


@dataclass(frozen=True)
class Plan:
    """A CPU takes small groups, which stay in its cache. A GPU takes all tasks in single operations: *vectorized*."""

    tasks_per_group: int  # in training
    tasks_per_prediction: int  # in one call
    tested_together: int  # the call goes through its tasks in groups of this many
    groups_at_once: int  # in training, which may overlap, so that one fills the gaps of another
    jit_compile: bool
    is_vectorized: bool
    is_eager: bool = False

    def compile(self, function: Callable[..., Any], trains: bool = False, signature: Any = None) -> Any:
        if self.is_eager:
            return function
        # TensorFlow counts all closures of one `def` as one function, and would warn that it is retraced.
        traced = partial(self._traced, function, trains)
        return tf.function(traced, signature, jit_compile=self.jit_compile, autograph=False)

    def _traced(self, function: Callable[..., Any], trains: bool, *arguments: Any) -> Any:
        purpose = Purpose.TRAINING if trains else Purpose.TESTING
        with batching.tasks(self.is_vectorized), tuned_for(None if self.jit_compile else purpose):
            return function(*arguments)


def plan_for(
    predictor: Predictor, shape: Sequence[int], row_shape: Sequence[int], tasks_per_group: int = 0, vectorize: int = 0
) -> Plan:
    """Plans the work.

    `shape` is a task's way, shot and query count. `vectorize` is how many tasks a GPU is to take at once.
    """
    if predictor.hints.is_eager:
        return Plan(1, 1, 1, 1, jit_compile=False, is_vectorized=False, is_eager=True)
    way, shot, query = shape
    row = math.prod(row_shape)
    numbers = max(predictor.largest_tensor_size(way, shot, query), way * (shot + query) * row)
    is_small = way * query * row <= _NUMBERS_FOR_TWO_CORES
    if predictor.hints.convolves:  # on a CPU, oneDNN's convolutions are up to four times as fast as XLA's
        group, tested = 2 if is_small else 1, 2
    elif predictor.hints.loops_over_tasks:
        group, tested = 4, 2
    else:
        group = min(max(_NUMBERS_IN_CACHE // numbers, 1), _MOST_IN_A_GROUP)
        tested = 32
    can_fuse = predictor.jit_compile and predictor.hints.can_vectorize and not predictor.hints.is_sequential
    is_vectorized = bool(vectorize) and can_fuse
    if is_vectorized:
        group, tested = vectorize, max(tested, min(tasks_per_group or vectorize, vectorize))
    together = tested = max(1, min(tested, _MOST_LOGITS // (way * way * (shot + query))))
    if predictor.hints.tests_in_groups and not is_vectorized:
        together = min(max(_NUMBERS_NEAR_A_CORE // numbers, 1), tested)
        tested = together * max(1, min(4 * tested, 4 * _NUMBERS_IN_CACHE // numbers) // together)
    elif predictor.hints.convolves and predictor.hints.loops_over_tasks and is_small and not is_vectorized:
        together, tested = 1, _MOST_IN_A_GROUP  # as one task ends the next begins, so no core waits
    return Plan(
        tasks_per_group or group,
        tested,
        together,
        1 if predictor.hints.is_sequential or predictor.hints.keeps_inner_steps else 2,
        is_vectorized or (predictor.jit_compile and not predictor.hints.convolves),
        is_vectorized,
    )
