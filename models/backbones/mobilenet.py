"""MobileNetV3-Large (Howard et al., 2019), as a function of timm's weights with batch norm folded in."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

# Of each stage: its blocks, the first one's stride, and whether it takes hard swish for ReLU.
_STAGES = ((1, 1, False), (2, 2, False), (3, 2, False), (4, 2, True), (2, 1, True), (3, 2, True))


def _hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu6(x + 3) * (1 / 6)


def _hard_swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.nn.relu6(x + 3) * (1 / 6)


def mobilenet_v3(weights: Mapping[str, Any], images: tf.Tensor, _: Mapping[str, Any]) -> tf.Tensor:
    def conv(name: str, x: tf.Tensor, stride: int = 1) -> tf.Tensor:
        kernel = weights[f"{name}/kernel"]
        if stride > 1:  # PyTorch pads both sides alike
            x = tf.pad(x, [[0, 0], *[[kernel.shape[0] // 2] * 2] * 2, [0, 0]])
        convolve = tf.nn.depthwise_conv2d if name.endswith("dw") else tf.nn.conv2d
        x = convolve(x, kernel, [1, stride, stride, 1], "VALID" if stride > 1 else "SAME")
        return tf.nn.bias_add(x, weights[f"{name}/bias"])

    x = _hard_swish(conv("conv_stem", images, 2))
    for stage, (blocks, stride, is_hard) in enumerate(_STAGES):
        activation = _hard_swish if is_hard else tf.nn.relu
        for block in range(blocks):
            name, shortcut = f"blocks.{stage}.{block}", x
            x = activation(conv(f"{name}.conv_pw", x)) if stage else x
            x = activation(conv(f"{name}.conv_dw", x, 1 if block else stride))
            if f"{name}.se.conv_reduce/kernel" in weights:
                squeezed = tf.nn.relu(conv(f"{name}.se.conv_reduce", tf.reduce_mean(x, [1, 2], keepdims=True)))
                x *= _hard_sigmoid(conv(f"{name}.se.conv_expand", squeezed))
            x = conv(f"{name}.conv_pwl" if stage else f"{name}.conv_pw", x)
            x = x + shortcut if block or not stage else x
    pooled = tf.reduce_mean(_hard_swish(conv("blocks.6.0.conv", x)), [1, 2], keepdims=True)
    return _hard_swish(conv("conv_head", pooled))[:, 0, 0]
