"""ViT, DINOv2 and SigLIP as functions of their weights, in operations that every converter has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Weights = Mapping[str, Any]  # under the names that keras-hub gives DINOv2's
_EPSILON = 1e-6  # of layer norm, unless the `sizes` state another


def _bicubic(source: int, target: int) -> np.ndarray:
    """Builds PyTorch's interpolation as a matrix [target,source]. Its kernel has a = -0.75, and Keras's -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1).astype(int)]).astype(np.float32)


def _patches(weights: Weights, images: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Cuts images into tokens [n,side²,d].

    The `positions` [rows,d] are of a square grid, which is resized to that side.
    """
    kernel, bias = (weights[f"embeddings/patch_embeddings/projection/{part}"] for part in ("kernel", "bias"))
    (patch, _, channels, width), stored = kernel.shape, round(positions.shape[0] ** 0.5)
    side = images.shape[1] // patch
    # A product, since a convolution of a single image is very slow without AVX-512.
    strips = tf.reshape(images[:, : side * patch, : side * patch], [-1, patch, side, patch * channels])
    patches = tf.reshape(tf.transpose(strips, [0, 2, 1, 3]), [-1, patch * patch * channels])
    grid = tf.nn.bias_add(tf.matmul(patches, tf.reshape(kernel, [-1, width])), bias)
    if stored != side:
        matrix = _bicubic(stored, side)
        rows = tf.matmul(matrix, tf.reshape(positions, [stored, -1]))
        positions = tf.matmul(matrix, tf.reshape(rows, [side, stored, width]))
    return tf.reshape(grid, [-1, side * side, width]) + tf.reshape(positions, [-1, width])


def _dense(weights: Weights, name: str, x: tf.Tensor) -> tf.Tensor:
    """Projects rows [n·tokens,d], which stay two-dimensional so that oneDNN fuses the product with what follows it."""
    kernel = tf.reshape(weights[f"{name}/kernel"], [x.shape[-1], -1])
    return tf.nn.bias_add(tf.matmul(x, kernel), tf.reshape(weights[f"{name}/bias"], [-1]))


def _norm(weights: Weights, name: str, x: tf.Tensor, sizes: Mapping[str, Any]) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + sizes.get("epsilon", _EPSILON))
    return centred * scale * weights[f"{name}/gamma"] + weights[f"{name}/beta"]


def _attend(weights: Weights, name: str, asking: tf.Tensor, asked: tf.Tensor, heads: int) -> tf.Tensor:
    width = asked.shape[-1]

    def split(part: str, x: tf.Tensor) -> tf.Tensor:
        projected = _dense(weights, f"{name}/{part}", tf.reshape(x, [-1, width]))
        return tf.transpose(tf.reshape(projected, [-1, x.shape[1], heads, width // heads]), [0, 2, 1, 3])

    scores = tf.matmul(split("query", asking) * (width // heads) ** -0.5, split("key", asked), transpose_b=True)
    mixed = tf.transpose(tf.nn.softmax(scores) @ split("value", asked), [0, 2, 1, 3])
    output = _dense(weights, f"{name}/attention_output", tf.reshape(mixed, [-1, width]))
    return tf.reshape(output, [-1, *asking.shape[1:]])


def _mlp(weights: Weights, name: str, x: tf.Tensor, sizes: Mapping[str, Any], approximate: bool) -> tf.Tensor:
    rows = tf.reshape(_norm(weights, f"{name}/norm2", x, sizes), [-1, x.shape[-1]])
    if f"{name}/mlp/weights_in/kernel" in weights:  # the largest DINOv2's SwiGLU
        gate, value = tf.split(_dense(weights, f"{name}/mlp/weights_in", rows), 2, -1)
        rows = _dense(weights, f"{name}/mlp/weights_out", tf.nn.silu(gate) * value)
    else:
        rows = _dense(weights, f"{name}/mlp/fc1", rows)
        # TensorFlow's exact GELU takes erfc, which neither ONNX nor LiteRT has.
        rows = tf.nn.gelu(rows, True) if approximate else 0.5 * rows * (1 + tf.math.erf(rows * 0.5**0.5))
        rows = _dense(weights, f"{name}/mlp/fc2", rows)
    return tf.reshape(rows, [-1, *x.shape[1:]])


def _encode(weights: Weights, x: tf.Tensor, sizes: Mapping[str, Any], kept: int | None, approximate: bool) -> tf.Tensor:
    """Runs the layers. Only the first `kept` tokens pass through the last layer."""

    def scaled(name: str, change: tf.Tensor) -> tf.Tensor:
        return change * weights[name] if name in weights else change

    for number in range(sizes["num_layers"]):
        name = f"encoder/layers_{number}"
        asking = asked = _norm(weights, f"{name}/norm1", x, sizes)
        if kept and number == sizes["num_layers"] - 1:
            x, asking = x[:, :kept], asking[:, :kept]
        attended = _attend(weights, f"{name}/attention/attention", asking, asked, sizes["num_heads"])
        x += scaled(f"{name}/layer_scale1/lambda1", attended)
        x += scaled(f"{name}/layer_scale2/lambda1", _mlp(weights, name, x, sizes, approximate))
    return _norm(weights, "layernorm", x, sizes)


def dinov2(weights: Weights, images: tf.Tensor, sizes: Mapping[str, Any]) -> tf.Tensor:
    """Computes the class token of Oquab et al. (2023).

    With no layer scale among its weights, it is ViT (Dosovitskiy et al.).
    """
    positions = weights["embeddings/position_embeddings"][0]
    patches = _patches(weights, images, positions[1:])
    first = tf.zeros_like(patches[:, :1]) + (weights["embeddings/cls_token"] + positions[:1])
    return _encode(weights, tf.concat([first, patches], 1), sizes, kept=1, approximate=False)[:, 0]


def siglip(weights: Weights, images: tf.Tensor, sizes: Mapping[str, Any]) -> tf.Tensor:
    """Computes the image tower of Zhai et al. (2023), whose tokens a learned query pools."""
    patches = _patches(weights, images, weights["embeddings/position_embeddings"])
    tokens = _encode(weights, patches, sizes, kept=None, approximate=True)
    probe = tf.zeros_like(tokens[:, :1]) + weights["head/probe"]
    pooled = _attend(weights, "head/attention", probe, tokens, sizes["num_heads"])
    return (pooled + _mlp(weights, "head", pooled, sizes, approximate=True))[:, 0]


def siglip_text(weights: Weights, tokens: np.ndarray, sizes: Mapping[str, Any]) -> tf.Tensor:
    """Computes SigLIP's text tower on tokens [n,length]. It was trained with no mask, and reads its last token."""
    x = weights["embeddings/token_embeddings"][tokens] + weights["embeddings/position_embeddings"]
    last = _encode(weights, tf.constant(x[:, ::-1]), sizes, kept=1, approximate=True)[:, 0]
    return _dense(weights, "head", last)
