"""The one place where code for a single task becomes code for a batch of tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.utils.runtime import has_avx512

_vectorized = ContextVar[bool | None]("vectorized", default=None)


@contextmanager
def tasks(vectorized: bool) -> Iterator[None]:
    """Says how what is traced inside takes its tasks: one after another, or all in single operations as a GPU needs."""
    token = _vectorized.set(vectorized)
    try:
        yield
    finally:
        _vectorized.reset(token)


@contextmanager
def eagerly() -> Iterator[None]:
    """Traces and compiles nothing inside. Keras would compile each grouped convolution anew at every call."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def is_vectorized() -> bool:
    return bool(_vectorized.get())


def devices_of_a_batch() -> int:
    """Counts the devices that share their batch statistics. A task lies wholly on one."""
    return tf.distribute.get_strategy().num_replicas_in_sync if _vectorized.get() is None else 1


def pad_single_image(images: np.ndarray) -> np.ndarray:
    """Repeats a single image. Without AVX-512, TensorFlow convolves one hundreds of times as slowly as two."""
    return images.repeat(2, 0) if len(images) == 1 and not has_avx512() else images


def for_each_task(function: Callable[..., Any], *batches: Any) -> Any:
    """Applies a function of one task along the first axis of its arguments, and stacks the results."""
    if is_vectorized():
        of_one_task = tf.autograph.experimental.do_not_convert(lambda task: function(*task))
        return tf.vectorized_map(of_one_task, batches, warn=False)
    count = tf.nest.flatten(batches)[0].shape[0]
    if count > 1 and not tf.executing_eagerly():
        function = tf.function(function, autograph=False)  # traced once for all tasks
    results = [function(*tf.nest.map_structure(lambda x, task=task: x[task], batches)) for task in range(count)]
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)
