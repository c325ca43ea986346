import hashlib

import numpy as np
import pytest
from matplotlib.ft2font import FT2Font

from metashot.data.benchmarks import standard_classes
from metashot.data.datasets.glyphs import CHARACTERS, FONTS, font_path, glyphs
from metashot.data.labelled import SPLITS


@pytest.mark.parametrize(
    ("benchmark", "sizes", "digest"),
    [
        ("miniImageNet", [64, 16, 20], "3ac298778612"),
        ("tieredImageNet", [351, 97, 160], "4c07778ace2b"),
        ("Omniglot", [1028, 172, 423], "f87dcfa46ab2"),
        ("glyphs", [76, 16, 20], "d55a061c52c2"),
    ],
)
def test_class_lists_are_pinned_and_disjoint(benchmark, sizes, digest):
    lists = [CHARACTERS[split] if benchmark == "glyphs" else standard_classes(benchmark, split) for split in SPLITS]
    assert [len(names) for names in lists] == sizes
    assert len(set().union(*lists)) == sum(sizes)
    assert hashlib.sha256(repr([sorted(names) for names in lists]).encode()).hexdigest()[:12] == digest


def test_every_font_has_every_glyph():
    for font in FONTS:
        assert set(map(ord, "".join(CHARACTERS.values()))) <= FT2Font(font_path(font)).get_charmap().keys()


def test_glyphs_are_the_same_each_time_and_all_differ():
    images, features = (glyphs("glyphs", 14, as_features).splits["test"].rows for as_features in (False, True))
    np.testing.assert_allclose(images.reshape(features.shape) / 255, features, rtol=1e-6)
    assert len(np.unique(features, axis=0)) == len(features)
