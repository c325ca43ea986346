"""The networks that start from random weights, by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:  # the settings ask for these names, and need no TensorFlow
    import keras


class Architecture(ABC):
    """A kind of backbone. Once registered, its `name` works as the setting `backbone`, and in pre-training."""

    name: ClassVar[str]

    @abstractmethod
    def build(self, image_shape: tuple[int, ...], filters: int) -> keras.Model:
        """Returns a new model from images, whose pixels go from 0 to 255, to features.

        `filters` is the width asked for.
        """


class BuiltIn(Architecture):
    def __init__(self, network: str, first_stride: int = 1) -> None:
        self.network, self.first_stride = network, first_stride

    def build(self, image_shape: tuple[int, ...], filters: int) -> keras.Model:
        from metashot.models.backbones.representations import build_representation

        return build_representation(self.network, filters, image_shape)


ARCHITECTURES: dict[str, Architecture] = {
    **{name: BuiltIn(name) for name in ("conv4", "conv4_padded", "conv4_grid", "conv4_maps")},
    **{name: BuiltIn(name) for name in ("resnet12", "resnet12_narrow", "wrn28")},
    **{name: BuiltIn(name, first_stride=2) for name in ("conv4_strided", "resnet50")},
    "resnet8": BuiltIn("resnet8", first_stride=4),
}
