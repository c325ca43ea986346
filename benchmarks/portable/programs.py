"""A job's own compiled functions as StableHLO."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.training.job import TrainingJob


class Program(NamedTuple):
    """Its arguments are the function's, then `captured`. Its results are `results`, then some to ignore."""

    text: str
    captured: list[str | np.ndarray]  # a name in the state, or a constant
    results: list[str]


def state_of(job: TrainingJob) -> dict[str, tf.Variable]:
    """Lists a job's variables by the names that a checkpoint uses."""
    return {
        f"{group}/{name}": variable if isinstance(variable, tf.Variable) else variable.value
        for group, variables in job.state.items()
        for name, variable in variables.items()
    }


def lower(
    job: TrainingJob, function: Callable[..., Mapping[str, Any]], *examples: tf.Tensor, trains: bool = False
) -> Program:
    """Lowers a function to StableHLO. With `trains`, the new state is among the results."""
    state = state_of(job)

    def with_state(*arguments: tf.Tensor) -> dict[str, tf.Tensor]:
        results = dict(function(*arguments))
        return results | {name: variable.read_value() for name, variable in state.items() if trains}

    compiled = tf.function(with_state, jit_compile=True, autograph=False)
    specs = [tf.TensorSpec.from_tensor(example) for example in examples]  # tensors would become constants
    concrete = compiled.get_concrete_function(*specs)
    names = {variable.handle.ref(): name for name, variable in state.items()}
    captured = [
        names[value.ref()] if value.dtype == tf.resource else value.numpy() for value in concrete.captured_inputs
    ]
    text = compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    return Program(text, captured, sorted(concrete.structured_outputs))
