"""keras-hub's architectures as models from uint8 images to the features that their PyTorch originals pool."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .network import by_name

# The only classes and arguments that a stored backbone can ask for.
ARGUMENTS = {
    "ResNetBackbone": (
        *("input_conv_filters", "input_conv_kernel_sizes", "stackwise_num_filters", "stackwise_num_blocks"),
        *("stackwise_num_strides", "block_type", "use_pre_activation"),
    ),
    "DINOV2Backbone": (
        *("patch_size", "num_layers", "hidden_dim", "num_heads", "intermediate_dim", "use_mask_token"),
        *("use_swiglu_ffn", "position_embedding_shape"),
    ),
}
_RESIZED_POSITIONS = "interpolated_position_embeddings"


def stored_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Those that do not depend on the image size."""
    return by_name(variable for variable in model.weights if variable.name != _RESIZED_POSITIONS)


def weights_of(model: keras.Model) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in stored_variables(model).items()}


def _bicubic(source: int, target: int) -> np.ndarray:
    """PyTorch's interpolation as a matrix [target,source]: Keys's kernel with a = -0.75, where Keras has -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1).astype(int)])


def _resized_positions(positions: np.ndarray, tokens: int) -> np.ndarray:
    """Position embeddings [1,1+side²,d], the class token's first, for another number of tokens."""
    source, target = (round((count - 1) ** 0.5) for count in (positions.shape[1], tokens))
    matrix = _bicubic(source, target)
    grid = np.einsum("ay,bx,yxd->abd", matrix, matrix, positions[0, 1:].reshape(source, source, -1), optimize=True)
    return np.concatenate([positions[:, :1], grid.reshape(1, tokens - 1, -1)], 1)


def _with_norms_folded(resnet: keras.Model) -> keras.Model:
    """Each batch norm as a scaled kernel and a bias, which oneDNN fuses with the shortcut's sum and the ReLU."""
    layers = {layer.name: layer for layer in resnet.layers}

    def folded(layer: keras.Layer) -> keras.Layer:
        conv = layers.get(f"{layer.name.removesuffix('_bn')}_conv")
        if conv is None or not isinstance(layer, keras.layers.BatchNormalization):
            return layer
        scale = layer.gamma / tf.sqrt(layer.moving_variance + layer.epsilon)
        conv.kernel.assign(conv.kernel * scale)
        bias = layer.beta - layer.moving_mean * scale
        return keras.layers.Lambda(lambda x: tf.nn.bias_add(x, bias), lambda shape: shape)

    return keras.models.clone_model(resnet, clone_function=folded)


def build_hub_model(
    architecture: Mapping[str, Any], weights: Mapping[str, np.ndarray], size: int, folded: bool
) -> keras.Model:
    """With no `weights`, it has random ones. A `folded` model is faster, and cannot train."""
    import keras_hub  # it takes seconds, and only public backbones need it

    name = architecture["name"]
    arguments = {argument: architecture[argument] for argument in ARGUMENTS[name]}
    backbone = getattr(keras_hub.models, name)(**arguments, image_shape=(size, size, 3))
    for path, variable in stored_variables(backbone).items() if weights else ():
        variable.assign(weights[path])

    images = keras.Input((size, size, 3), dtype="uint8")
    mean, deviation = (np.float32(architecture[moment]) for moment in ("mean", "std"))
    x = (keras.ops.cast(images, "float32") / 255 - mean) / deviation
    if name == "ResNetBackbone":
        return keras.Model(images, keras.ops.mean((_with_norms_folded(backbone) if folded else backbone)(x), (1, 2)))
    resized = getattr(backbone.embeddings, _RESIZED_POSITIONS)
    resized.assign(_resized_positions(backbone.embeddings.position_embeddings.numpy(), resized.shape[1]))
    return keras.Model(images, backbone({"images": x})[:, 0])
