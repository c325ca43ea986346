import tarfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.glyphs import glyphs
from metashot.data.images.decoding import Picture, PixelFormat, decode
from tests.helpers import ROOT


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
    archive = ROOT.parent / "shared/data/omniglot.tar.xz"
    if not archive.exists():
        pytest.skip("needs the real Omniglot in ../shared")
    with tarfile.open(archive) as tar:
        files = (tar.extractfile(member).read() for member in tar if member.name.endswith(".png"))
        drawings = [decode(Picture("a.png", next(files)), PixelFormat(28, 1, True)) for _ in range(60)]
    return as_task(np.reshape(drawings, (3, 20, 28, 28, 1))[:, :5])
