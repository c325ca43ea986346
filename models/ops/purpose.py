"""What the graph that is being traced is for. On a CPU, that decides which form of an operation is the fastest.

An export has no purpose, since its runtime wants the plain forms.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import Enum, auto

import tensorflow as tf


class Purpose(Enum):
    TRAINING = auto()
    TESTING = auto()  # it runs a few hundred times, and may take gradients to adapt
    PREDICTING = auto()  # the part of testing that takes none


_purpose = ContextVar[Purpose | None]("purpose", default=None)


def current() -> Purpose | None:
    return _purpose.get()


def is_testing() -> bool:
    return current() in (Purpose.TESTING, Purpose.PREDICTING)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@contextmanager
def tuned_for(purpose: Purpose | None) -> Iterator[None]:
    token = _purpose.set(None if has_gpu() else purpose)
    try:
        yield
    finally:
        _purpose.reset(token)


def predicting() -> AbstractContextManager[None]:
    """Takes the forms that are fastest for predicting. Gradients are still right inside it, but slow."""
    return tuned_for(Purpose.PREDICTING if is_testing() else current())
