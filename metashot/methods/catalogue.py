"""Every method by name, and the way from settings to its learner."""

from typing import Any

import keras

from metashot import methods
from metashot.backbones.architectures import build_architecture
from metashot.methods.base import Learner, MakeBackbone
from metashot.presets.settings import RunSettings, Settings
from metashot.utils.discovery import named_classes
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.randomness import private_randomness

METHODS: dict[str, Any] = {learner.name: learner for learner in named_classes(methods, Learner)}


def has_fixed_way(settings: RunSettings) -> bool:
    """Says whether a run with these settings takes only tasks of the way that it was trained for."""
    return isinstance(settings, Settings) and METHODS[settings.method].fixed_way


def build_learner(settings: Settings, row_shape: tuple[int, ...], pretrained: MakeBackbone | None = None) -> Learner:
    """Builds a learner whose first weights depend only on the settings, and on any pre-trained backbone."""

    def backbone() -> keras.Model:
        return pretrained() if pretrained else build_architecture(settings.backbone, settings.filters, row_shape)

    with private_randomness(settings.seed):
        return METHODS[settings.method].create(settings, row_shape, backbone if settings.trains_backbone else None)


def check_takes_any_way(settings: RunSettings, name: str) -> None:
    if has_fixed_way(settings):
        raise UserError(
            f"{Flag('sampler')} draws tasks of 5 to 50 classes, and the output layer of {name} has one unit for each "
            f"of {settings.way}. Use a head, an episodic learner or protomaml."
        )
