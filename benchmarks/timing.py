"""Timing that survives a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping

import tensorflow as tf

Work = Callable[[], object]
MATMUL_GFLOP = 2 * 4096 * 1024 * 1024 / 1e9


def reference_matmul() -> Work:
    """Builds the yardstick: a float32 4096×1024×1024 product under XLA."""
    left, right = tf.random.normal([4096, 1024]), tf.random.normal([1024, 1024])
    multiply = tf.function(tf.matmul, jit_compile=True)
    return lambda: multiply(left, right)[0, 0].numpy()


def median_seconds(works: Mapping[str, Work], rounds: int, turn_seconds: float = 1.0) -> dict[str, float]:
    """Measures each work's seconds a call. The works take turns, so that drift touches all alike."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for work in works.values():
        work()
    for _ in range(rounds):
        for name, work in works.items():
            work()  # uses up what a pipeline prefetched while the others ran
            calls, started = 0, time.perf_counter()
            while time.perf_counter() - started < turn_seconds:
                work()
                calls += 1
            samples[name].append((time.perf_counter() - started) / calls)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
