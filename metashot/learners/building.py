"""From settings to a learner."""

from collections.abc import Callable
from typing import Any

import keras

from metashot.configs.settings import Settings
from metashot.learners.base import EpisodicLearner, Learner
from metashot.learners.episodic import EndToEnd
from metashot.learners.gradient import GradientLearner
from metashot.learners.registry import LEARNERS
from metashot.models.backbones.catalogue import ARCHITECTURES, BuiltIn
from metashot.models.network import as_backbone
from metashot.utils.errors import UserError
from metashot.utils.randomness import private_randomness

MakeBackbone = Callable[[], keras.Model]


def build_architecture(name: str, filters: int, image_shape: tuple[int, ...]) -> keras.Model:
    if name not in ARCHITECTURES:
        raise UserError(f"There is no architecture {name!r}. Register yours first, or give {', '.join(ARCHITECTURES)}.")
    model = ARCHITECTURES[name].build(image_shape, filters)
    model = model if isinstance(ARCHITECTURES[name], BuiltIn) else as_backbone(model, image_shape)
    model.is_new = True
    return model


def _on_features(make: Any, settings: Settings, row_shape: tuple[int, ...]) -> Learner:
    learner = make(settings, row_shape)
    learner.settings = settings
    return learner


def _end_to_end(make: Any, settings: Settings, backbone: keras.Model) -> EndToEnd:
    shape = backbone.output_shape[1:] if getattr(make, "takes_maps", False) else backbone.output_shape[-1:]
    learner = _on_features(make, settings, shape)
    if not isinstance(learner, EpisodicLearner) or type(learner).calibrate is not Learner.calibrate:
        raise UserError(
            f"{settings.method} needs features that stay as they are, so its backbone cannot train. "
            "Give it a pre-trained backbone, with freeze_backbone=true."
        )
    return EndToEnd(backbone, learner)


def build_learner(settings: Settings, row_shape: tuple[int, ...], pretrained: MakeBackbone | None = None) -> Learner:
    """A learner whose initial weights depend only on the settings, and on any pre-trained backbone that it trains."""
    make: Any = LEARNERS[settings.method]

    def backbone() -> keras.Model:
        return pretrained() if pretrained else build_architecture(settings.backbone, settings.filters, row_shape)

    with private_randomness(settings.seed):
        if isinstance(make, type) and issubclass(make, GradientLearner):
            return make(settings, row_shape, backbone if settings.trains_backbone else None)
        if settings.trains_backbone:
            return _end_to_end(make, settings, backbone())
        return _on_features(make, settings, row_shape)
