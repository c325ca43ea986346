import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.data.datasets.glyphs import glyphs
from metashot.data.episodes import Episodes
from metashot.data.pixels.decoding import Picture, PixelFormat, decode
from tests.needs import real_data


@pytest.fixture
def float64():
    """Rounding then cannot flip a ReLU or a pooling window, so two forms can be held to a tight bound."""
    keras.config.set_dtype_policy("float64")
    yield
    keras.config.set_dtype_policy("float32")


def as_task(images):
    """One 3-way 2-shot task, with no batch axis, from images [3,5,…]."""
    parts = []
    for half in (images[:, :2], images[:, 2:]):
        parts += [half.reshape(-1, *half.shape[2:]), np.repeat(np.arange(3, dtype=np.int32), half.shape[1])]
    return Episodes(*map(tf.constant, parts), tf.constant([7, 11], tf.uint32))


@pytest.fixture(scope="session")
def glyph_task():
    rows = glyphs("glyphs", 28, as_features=False).splits["test"].rows
    return as_task(rows.reshape(20, 48, 28, 28, 1)[:3, ::10])


@pytest.fixture(scope="session")
def omniglot_task():
    files = sorted(real_data("omniglot").rglob("*.png"))[:60]
    drawings = [decode(Picture(file.name, file), PixelFormat(28, 1, True)) for file in files]
    return as_task(np.reshape(drawings, (3, 20, 28, 28, 1))[:, :5])
