import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.models.backbones.representations import Conv, build_representation
from metashot.presets.catalogue import PRETRAINING_PRESETS
from tests.helpers import assert_close


@pytest.mark.parametrize(
    ("preset", "parameters", "width"),
    # torchvision's ResNet-50 and the published WRN-28-10, less their dense layers.
    [
        ("resnet50_imagenet900", 23_508_032, 2048),
        ("wrn28_mini", 36_472_784, 640),
        ("conv4_mini", 112_832, 1600),
        ("resnet12_mini", 12_424_320, 640),
        ("resnet_imagenet900", 5_230_592, 640),  # ours
    ],
)
def test_the_presets_have_the_published_sizes(preset, parameters, width):
    settings = PRETRAINING_PRESETS[preset]
    with keras.StatelessScope(initialize_variables=False):
        model = build_representation(settings.architecture, settings.filters, (84, 84, 3))
    assert sum(np.prod(variable.shape) for variable in model.trainable_variables) == parameters
    assert model.output_shape == (None, width)


@pytest.mark.parametrize("architecture", ["conv4", "wrn28"])
def test_inference_equals_training_once_the_running_statistics_are_the_batchs(architecture, monkeypatch):
    monkeypatch.setattr("metashot.models.backbones.representations._MOMENTUM", 0.0)
    model, random = build_representation(architecture, 4, (32, 32, 1)), np.random.default_rng(0)
    for variable in model.trainable_variables:
        if variable.name != "kernel":  # negative gains too
            variable.assign(random.normal(size=variable.shape))
    images = random.integers(256, size=(64, 32, 32, 1), dtype=np.uint8)
    in_training = model(images, training=True)
    assert_close(model(images[:3]), in_training[:3], 1e-2)  # the fused kernel keeps the unbiased variance


@pytest.mark.parametrize(("stride", "side"), [(1, 4), (2, 4), (2, 5)])
def test_trainings_pointwise_product_equals_the_convolution(stride, side):
    layer, x, found = Conv(8, 1, stride), tf.random.stateless_normal([2, side, side, 8], [0, 0]), []
    for training in (True, False):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
            loss = tf.reduce_sum(tf.sin(y))
        found.append([y, *tape.gradient(loss, [x, layer.kernel])])
    for ours, plain in zip(*found, strict=True):
        assert_close(ours, plain, 1e-5)
