"""Keras models as users have them. Each gives its own features, with its own preprocessing, or is refused."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import applications, layers

import metashot
from metashot import UserError
from metashot.backbones.backbone import Backbone
from metashot.backbones.own_models import UsualPixels
from metashot.inputs.backbones import open_backbone
from tests.helpers import assert_close

SHAPE = (32, 32, 3)
IMAGES = np.random.default_rng(0).integers(256, size=(4, *SHAPE), dtype=np.uint8)
POLICIES = ["float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16"]
# Each family's class, and a layer that is early enough for a quick test.
FAMILIES = {
    "resnet": (applications.ResNet50, "conv2_block1_out"),
    "mobilenet_v2": (applications.MobileNetV2, "block_1_project_BN"),
    "mobilenet": (applications.MobileNet, "conv_pw_2_relu"),
    "vgg16": (applications.VGG16, "block2_pool"),
    "densenet": (applications.DenseNet121, "conv2_block2_concat"),
    "efficientnet": (applications.EfficientNetB0, "block2a_project_bn"),
}


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def pooled(output):
    output = np.float32(output)
    return output.reshape(len(output), -1, output.shape[-1]).mean(1)


def as_if_trained(model, pixels):
    """Gives its batch norm the statistics of these pixels."""
    norms = [layer for layer in model._flatten_layers() if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    model(pixels, training=True)
    return model


def features_when_stored(model, folder):
    model.save(folder / "net.keras")
    open_backbone(folder / "net.keras").save(folder / "backbone.npz")
    return Backbone.load(folder / "backbone.npz")(IMAGES)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_application_gives_its_features_behind_its_preprocessing_and_is_refused_without(family, tmp_path):
    kind, last = FAMILIES[family]
    whole = kind(include_top=False, weights=None, input_shape=SHAPE)
    preprocess = getattr(applications, family).preprocess_input
    bare = as_if_trained(keras.Model(whole.input, whole.get_layer(last).output), preprocess(np.float32(IMAGES)))
    expected = pooled(bare(preprocess(np.float32(IMAGES))))
    images = keras.Input(SHAPE)
    assert_close(features_when_stored(keras.Model(images, bare(preprocess(images))), tmp_path), expected, 1e-3)
    if family == "efficientnet":  # it scales its pixels itself
        assert_close(open_backbone(bare)(IMAGES), expected, 1e-3)
    else:
        with pytest.raises(UserError, match=rf"lacks its preprocessing(?s:.*)applications\.{family}\.preprocess_input"):
            open_backbone(bare)


def test_a_network_that_was_trained_on_smaller_pixels_is_refused_unless_it_says_what_it_takes():
    def network(*first):
        return keras.Sequential([keras.Input(SHAPE), *first, layers.Conv2D(8, 3), layers.BatchNormalization()])

    with pytest.raises(UserError, match=r"trained on values about \d+ times as small"):
        open_backbone(as_if_trained(network(), IMAGES / 255))
    on_bytes = as_if_trained(network(), np.float32(IMAGES))
    for model in (on_bytes, as_if_trained(network(layers.Rescaling(1)), IMAGES / 255)):
        assert_close(open_backbone(model)(IMAGES), pooled(model(np.float32(IMAGES))), 1e-4)


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_keras_hubs_classifier_runs_behind_its_converter_and_its_bare_backbone_is_refused(family, tmp_path):
    from keras_hub import layers as converters
    from keras_hub import models

    scaling = {"image_size": SHAPE[:2], "scale": 1 / 64, "offset": -2.0}
    if family == "resnet":
        converter = converters.ResNetImageConverter(**scaling)
        bare = models.ResNetBackbone([64], [3], [64, 8], [1, 1], [1, 2], "basic_block", image_shape=SHAPE)
        classifier = models.ResNetImageClassifier(bare, 5, models.ResNetImageClassifierPreprocessor(converter))
        expected = pooled(as_if_trained(bare, converter(IMAGES))(converter(IMAGES)))
    else:
        converter = converters.ViTImageConverter(**scaling)
        bare = models.ViTBackbone(SHAPE, 8, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8)
        classifier = models.ViTImageClassifier(bare, 5, models.ViTImageClassifierPreprocessor(converter))
        expected = bare(converter(IMAGES))[:, 0]
    assert_close(features_when_stored(classifier, tmp_path), expected, 1e-3)
    with pytest.raises(UserError, match=r"lacks its preprocessing(?s:.*)ImageConverter"):
        open_backbone(bare)
    images = keras.Input(SHAPE)
    as_advised = keras.Model(images, bare(converter(images)))
    assert_close(open_backbone(as_advised)(IMAGES), pooled(as_advised(IMAGES)), 1e-3)


class Subclassed(keras.Model):
    def __init__(self, filters=4, centred=False, **kwargs):
        super().__init__(**kwargs)
        self.conv, self.centred, self.gain = layers.Conv2D(filters, 3), centred, 1.0

    def get_config(self):
        return {"filters": self.conv.filters, "centred": self.centred}

    def call(self, images):
        features = self.gain * keras.ops.mean(self.conv(images / 255), (1, 2))
        return features - keras.ops.mean(features, 0) if self.centred else features


def test_a_subclassed_model_gives_its_features_unless_its_configuration_leaves_something_out():
    model, at_32 = Subclassed(6), UsualPixels(lambda: 32)
    assert_close(open_backbone(model, at_32)(IMAGES), model(np.float32(IMAGES)), 1e-4)
    model.gain = 2.0
    with pytest.raises(UserError, match="other features when it is built again"):
        open_backbone(model, at_32)


def test_a_file_is_probed_once(tmp_path, monkeypatch):
    keras.Sequential([keras.Input(SHAPE), layers.Conv2D(7, 3)]).save(tmp_path / "net.keras")
    passes, untraced = [], Backbone.untraced
    monkeypatch.setattr(Backbone, "untraced", lambda *arguments: passes.append(1) or untraced(*arguments))
    for _ in range(2):
        open_backbone(tmp_path / "net.keras")
    assert len(passes) == 1


def test_features_that_depend_on_the_batch_are_refused_only_when_frozen():
    model = Subclassed(centred=True)
    with pytest.raises(UserError, match="other features in another batch"):
        open_backbone(model, UsualPixels(lambda: 32))
    assert open_backbone(model, UsualPixels(lambda: 32), frozen=False).build().output_shape == (None, 4)


@pytest.mark.parametrize("policy", POLICIES)
def test_each_global_policy_gives_the_models_own_features(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        model = keras.Sequential([keras.Input((16, 16, 1)), layers.Rescaling(1 / 255), layers.Conv2D(6, 3)])
        model.save(tmp_path / "net.keras")
        plain, embedded = (
            next(iter(metashot.episodes("glyphs", backbone=backbone, settings={"image_size": 16})))
            for backbone in (None, tmp_path / "net.keras")
        )
    finally:
        keras.config.set_dtype_policy("float32")
    assert_close(embedded.query[0], pooled(model(np.float32(plain.query[0]))), 2e-2)


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_lambda_layer_is_named(in_a_file, tmp_path):
    model = keras.Sequential([keras.Input(SHAPE), layers.Lambda(applications.resnet.preprocess_input)])
    model.save(tmp_path / "net.keras")
    with pytest.raises(UserError, match="It has a Lambda layer"):
        open_backbone(tmp_path / "net.keras" if in_a_file else model)


BLOCKS = {
    "convolution": lambda x, policy: layers.Conv2D(5, 3, padding="same", dtype=policy)(x),
    "batch norm": lambda x, policy: layers.BatchNormalization(dtype=policy)(x),
    "dropout": lambda x, policy: layers.Dropout(0.5, dtype=policy)(x),
    "residual": lambda x, policy: layers.Add(dtype=policy)([x, layers.Dense(x.shape[-1], dtype=policy)(x)]),
    "nested": lambda x, policy: keras.Sequential([layers.Dense(3, "relu", dtype=policy, trainable=False)])(x),
    "operation": lambda x, _: keras.ops.concatenate([x, -x[..., ::-1]], -1),
}
ENDINGS = {
    "map": lambda x: x,
    "tokens": lambda x: keras.ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3])),
    "vector": lambda x: layers.Flatten()(x),
    "dict": lambda x: {"features": x},
}


@settings(max_examples=20)
@given(
    size=st.integers(16, 20),
    channels=st.sampled_from([1, 3]),
    input_type=st.sampled_from(["float32", "uint8"]),
    blocks=st.lists(st.tuples(st.sampled_from(list(BLOCKS)), st.sampled_from(POLICIES)), min_size=1, max_size=3),
    ending=st.sampled_from(list(ENDINGS)),
)
def test_a_random_network_gives_its_own_features(size, channels, input_type, blocks, ending):
    x = images = keras.Input((size, size, channels), dtype=input_type)
    x = layers.Rescaling(1 / 255)(x)
    for block, policy in blocks:
        x = BLOCKS[block](x, policy)
    model = keras.Model(images, ENDINGS[ending](x))
    pixels = IMAGES[:, :size, :size, :channels]
    expected = pooled(keras.tree.flatten(model(pixels.astype(input_type), training=False))[0])
    assert_close(open_backbone(model)(pixels), expected, 3e-2)
