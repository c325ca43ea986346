"""How many tasks fit on a GPU at once: counted from their graph, and halved if the count proves too low."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.models.ops.purpose import has_gpu

GIB = 2**30
Result = TypeVar("Result")
_VIEWS = ("ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient")  # they share their first input's memory
_BODIES = {"PartitionedCall": "f", "StatefulPartitionedCall": "f", "While": "body", "StatelessWhile": "body"}


@cache
def _limits() -> list[int]:
    """Returns what TensorFlow may claim of each card. Only its old interface tells."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        return [device.memory_limit_bytes for device in session.list_devices() if device.device_type == "GPU"]


def free_bytes() -> float:
    """Measures the free memory of the fullest card, or infinity if there is none."""
    if not has_gpu():
        return math.inf
    used = tf.config.experimental.get_memory_info
    return min(limit - used(f"GPU:{number}")["current"] for number, limit in enumerate(_limits()))


def _bytes(tensor: tf.Tensor) -> int:
    return (tensor.shape.num_elements() or 0) * tensor.dtype.size


def _viewed(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in _VIEWS:
        tensor = tensor.op.inputs[0]
    return tensor


def body_of(operation: tf.Operation) -> Any:
    """Returns the graph that a call or a loop runs, or None. TensorFlow has no public way to it."""
    if operation.type not in _BODIES:
        return None
    return operation.graph._get_function(operation.get_attr(_BODIES[operation.type]).name).graph


def peak_bytes(graph: Any) -> int:
    """Returns the most that a function's tensors hold at once, if each lives from its operation to its last use."""
    alive = {tensor.name: _bytes(tensor) for tensor in map(_viewed, graph.outputs)}
    peak = held = sum(alive.values())
    for operation in reversed(graph.get_operations()):
        made = [tensor.name for tensor in operation.outputs if tensor.name in alive]
        if not made and operation not in graph.control_outputs:
            continue
        for tensor in map(_viewed, operation.inputs):
            if tensor.name not in alive:
                alive[tensor.name] = _bytes(tensor)
                held += alive[tensor.name]
        peak = max(peak, held)
        held -= sum(alive.pop(name) for name in made)
        if body := body_of(operation):
            peak = max(peak, held + peak_bytes(body))
    return peak


def group_size(batch_size: int, most: int) -> int:
    """Returns the largest size up to `most` that divides the batch: equal groups need one compilation."""
    return max(size for size in range(1, most + 1) if batch_size % size == 0)


def fitting_group(work: Any, episodes: Episodes, size: int) -> int:
    """Lowers `size` until the `tf.function` fits the free memory on so many `episodes`. It still divides them."""
    free = free_bytes()
    while size > 1 and free < math.inf:
        group = Episodes(*(tf.TensorSpec([size, *part.shape[1:]], part.dtype) for part in episodes))
        needed = peak_bytes(work.get_concrete_function(group).graph)
        if needed <= free:
            break
        size = group_size(episodes.support.shape[0], max(1, int(size * free / needed)))
    return size


def until_it_fits(attempt: Callable[[], Result], halve: Callable[[], bool]) -> Result:
    """Repeats an attempt that runs out of memory.

    `halve` makes the next attempt take fewer tasks at once, and returns whether it could.
    """
    while True:
        try:
            return attempt()
        except tf.errors.ResourceExhaustedError:
            if not halve():
                raise
