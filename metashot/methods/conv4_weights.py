"""Moves weights between a gradient learner's four blocks and the backbone conv4, whose batch norm has a gain."""

import keras
import numpy as np

from metashot.models.backbones.representations import build_representation
from metashot.presets.settings import NetworkSettings

_ARCHITECTURES = {"pool": "conv4", "stride": "conv4_strided", "padded_pool": "conv4_padded"}


def from_backbone(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Converts a pre-trained conv4's weights.

    ReLU lets each gain move into the next kernel. The last one is dropped.
    """
    weights = {}
    gain_before = np.ones(1, np.float32)
    for block in (f"convnet/block{number}" for number in range(1, 5)):
        if f"conv4/{block}/gain" not in stored:
            raise ValueError("only a gradient learner on conv4 can start from a pre-trained conv4")
        kernel, offset, gain = (stored[f"conv4/{block}/{part}"] for part in ("kernel", "offset", "gain"))
        weights[f"network/{block}/kernel"] = kernel * gain_before[:, None] * np.sign(gain)
        weights[f"network/{block}/offset"] = offset / np.abs(gain)
        gain_before = np.abs(gain)
    return weights


def as_backbone(
    blocks: keras.Layer, settings: NetworkSettings, image_shape: tuple[int, ...]
) -> tuple[str, keras.Model]:
    """Returns the backbone that has these blocks' weights, with the name of its architecture."""
    architecture = _ARCHITECTURES[settings.downsample]
    backbone = build_representation(architecture, settings.filters, image_shape)
    own = {weight.path.split("/", 2)[-1]: weight for weight in blocks.weights}
    for weight in backbone.trainable_weights:
        weight.assign(own.get(weight.path.split("/", 2)[-1], weight))
    return architecture, backbone
