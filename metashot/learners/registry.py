"""From settings to a learner."""

from collections.abc import Callable
from typing import Any

import keras

from metashot.configs.settings import Settings
from metashot.learners.awgim import AwgimLearner
from metashot.learners.base import Learner

LEARNERS: dict[str, Callable[[Any, tuple[int, ...]], Learner]] = {"awgim": AwgimLearner}


def build_learner(settings: Settings, row_shape: tuple[int, ...]) -> Learner:
    """A learner whose initial weights depend only on the settings."""
    keras.utils.set_random_seed(settings.seed)
    return LEARNERS[settings.method](settings, row_shape)
