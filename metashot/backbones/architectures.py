"""A network with random weights, by the name of its architecture."""

import keras

from metashot.models.backbones.catalogue import ARCHITECTURES, BuiltIn
from metashot.models.network import as_backbone
from metashot.utils.errors import UserError


def build_architecture(name: str, filters: int, image_shape: tuple[int, ...]) -> keras.Model:
    if name not in ARCHITECTURES:
        raise UserError(f"There is no architecture {name!r}. Register yours first, or give {', '.join(ARCHITECTURES)}.")
    model = ARCHITECTURES[name].build(image_shape, filters)
    model = model if isinstance(ARCHITECTURES[name], BuiltIn) else as_backbone(model, image_shape)
    model.is_new = True
    return model
