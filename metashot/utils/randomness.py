"""Keeps the caller's random generators as they were. Keras draws every layer's seed from Python's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def private_randomness(seed: int = 0) -> Iterator[None]:
    """Starts the global generators of Python and NumPy from `seed`, inside."""
    pythons, numpys = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
