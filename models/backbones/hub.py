"""Public architectures as models from uint8 images to the features that their PyTorch originals pool."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metashot.models.backbones.mobilenet import mobilenet_v3
from metashot.models.backbones.transformer import dinov2, siglip
from metashot.models.network import by_name

RESNET, DINOV2, SIGLIP, MOBILENET = "ResNetBackbone", "DINOV2Backbone", "siglip", "mobilenetv3_large_100"
VIT = "vit"
# Plain functions of their weights, which start in a second where keras-hub takes ten.
FUNCTIONS = {DINOV2: dinov2, VIT: dinov2, SIGLIP: siglip, MOBILENET: mobilenet_v3}
# Of keras-hub's classes, the only arguments that a stored backbone has.
ARGUMENTS = {
    RESNET: (
        *("input_conv_filters", "input_conv_kernel_sizes", "stackwise_num_filters", "stackwise_num_blocks"),
        *("stackwise_num_strides", "block_type", "use_pre_activation"),
    ),
    DINOV2: (
        *("patch_size", "num_layers", "hidden_dim", "num_heads", "intermediate_dim", "use_mask_token"),
        *("use_swiglu_ffn", "position_embedding_shape"),
    ),
}
_RESIZED_POSITIONS = "interpolated_position_embeddings"


def _standardised(architecture: Mapping[str, Any], images: Any) -> Any:
    mean, deviation = (np.float32(architecture[moment]) for moment in ("mean", "std"))
    return (keras.ops.cast(images, "float32") / 255 - mean) / deviation


def features_of(architecture: Mapping[str, Any], weights: Mapping[str, Any], images: tf.Tensor) -> tf.Tensor:
    """Computes the features of one of `FUNCTIONS`."""
    return FUNCTIONS[architecture["name"]](weights, _standardised(architecture, images), architecture)


@keras.saving.register_keras_serializable("metashot")
class PublicNetwork(keras.layers.Layer):
    """One of `FUNCTIONS`, with weights that can train."""

    def __init__(self, architecture: dict[str, Any], shapes: list[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.architecture, self.names = architecture, [name for name, _ in shapes]
        for name, shape in shapes:
            self.add_weight(shape=tuple(shape), initializer="zeros", name=name.replace("/", "."))

    def named(self) -> dict[str, keras.Variable]:
        return dict(zip(self.names, self.weights, strict=True))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        weights = {name: tf.convert_to_tensor(variable) for name, variable in self.named().items()}
        return features_of(self.architecture, weights, images)


def stored_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Lists the variables that do not depend on the image size."""
    if isinstance(model.layers[-1], PublicNetwork):
        return model.layers[-1].named()
    return by_name(variable for variable in model.weights if variable.name != _RESIZED_POSITIONS)


def weights_of(model: keras.Model) -> dict[str, np.ndarray]:
    """Copies them out. Those in bfloat16 become float32, since NumPy's files have no such type."""
    arrays = {name: variable.numpy() for name, variable in stored_variables(model).items()}
    in_bfloat16 = [name for name, array in arrays.items() if array.dtype.name == "bfloat16"]
    return arrays | {name: arrays[name].astype(np.float32) for name in in_bfloat16}


def _with_norms_folded(resnet: keras.Model) -> keras.Model:
    """Folds each batch norm into a kernel and a bias, which oneDNN fuses with the shortcut's sum and the ReLU."""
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
    """Builds a public model. A ResNet with no `weights` has random ones. A `folded` one is faster, and cannot train."""
    images = keras.Input((size, size, 3), dtype="uint8")
    if architecture["name"] in FUNCTIONS:
        shapes = [[name, list(array.shape)] for name, array in weights.items()]
        network = PublicNetwork(dict(architecture), shapes, name="public")
        network.set_weights(list(weights.values()))
        return keras.Model(images, network(images))

    import keras_hub  # it takes seconds

    arguments = {argument: architecture[argument] for argument in ARGUMENTS[RESNET]}
    resnet = keras_hub.models.ResNetBackbone(**arguments, image_shape=(size, size, 3))
    for path, variable in stored_variables(resnet).items() if weights else ():
        variable.assign(weights[path])
    maps = (_with_norms_folded(resnet) if folded else resnet)(_standardised(architecture, images))
    return keras.Model(images, keras.ops.mean(maps, (1, 2)))
