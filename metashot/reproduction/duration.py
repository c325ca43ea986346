"""Roughly how long runs take on this CPU: their arithmetic, at a share of its speed on one large product."""

import timeit
from collections.abc import Iterable

import numpy as np

from metashot.configs.feature_settings import AwgimSettings, LeoSettings
from metashot.configs.image_settings import PixelSettings, PretrainSettings, RamlSettings, ReptileSettings
from metashot.configs.settings import RunSettings
from metashot.reproduction.plan import Run

_EFFICIENCY, _SECONDS_TO_COMPILE = 0.55, 25
_LEO_WIDTH, _RESNET_WIDTH, _RESNET_FLOP = 640, 2048, 5e9


def _flop_a_row(settings: RunSettings) -> float:
    """Of one forward pass of an image method's network."""
    if isinstance(settings, RamlSettings):
        return 4 * _RESNET_WIDTH**2  # twice its product: passes over the kernel take as long
    assert isinstance(settings, PixelSettings)
    positions = settings.image_size**2 / (4 if getattr(settings, "downsample", "") == "stride" else 1)
    return 18 * positions * settings.filters * (12 + settings.filters / 3)


def _flop(settings: RunSettings) -> tuple[float, float]:
    """To train on one task or image, and to test one task. A gradient costs 3 passes, and differentiating it 9."""
    support, queries = settings.way * settings.shot, settings.way * settings.query
    if isinstance(settings, PretrainSettings):
        return 3 * _RESNET_FLOP, 0
    if isinstance(settings, AwgimSettings):
        rebuilt = bool(settings.lambda2) + bool(settings.lambda3)
        pairs = support * (1 if settings.encoding == "support_only" else queries)
        return 12 * pairs * settings.hidden * (2 + rebuilt) * (_LEO_WIDTH + settings.hidden), 1e8
    if isinstance(settings, LeoSettings):
        return 2e7 * support, 4e6 * support
    if not isinstance(settings, PixelSettings | RamlSettings):
        return 5e7, 2e7
    steps = getattr(settings, "inner_steps", 0)
    test_steps = getattr(settings, "test_inner_steps", 0) or steps
    if isinstance(settings, ReptileSettings):
        passes = 3 * steps * settings.inner_batch, 3 * test_steps * settings.test_inner_batch + queries
    else:
        passes = 9 * steps * support + 3 * queries, 3 * test_steps * support + queries
    return passes[0] * _flop_a_row(settings), passes[1] * _flop_a_row(settings)


def expected_seconds(runs: Iterable[Run]) -> float:
    square = np.ones((1024, 1024), np.float32)
    flop_a_second = _EFFICIENCY * 2 * 1024**3 / min(timeit.repeat(lambda: square @ square, number=2, repeat=3)) * 2
    seconds = 0.0
    for run in runs:
        settings, left = run.settings, max(run.steps - run.steps_done, 0)
        training, testing = _flop(settings)
        tested = run.tasks + -(-left // settings.validate_every) * settings.validation_tasks
        seconds += _SECONDS_TO_COMPILE + (left * settings.batch_size * training + tested * testing) / flop_a_second
    return seconds


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute"
