from dataclasses import replace

import numpy as np
import pytest

from metashot.data.benchmarks import standard_classes
from metashot.data.leaks import Seen, leak_caveats, sample_of
from tests.helpers import numbered_set

IMAGENET, TEST = standard_classes("ImageNet", "train"), standard_classes("miniImageNet", "test")


def caveats(seen, classes):
    scored = replace(numbered_set([2] * len(classes)), classes=tuple(classes))
    return leak_caveats(Seen(seen), scored, "test", "extractor")


@pytest.mark.parametrize(
    ("trained_on", "tested", "kind", "text"),
    [
        (IMAGENET, TEST, "leak", "leak: the extractor was trained on 20 of the test classes"),
        (standard_classes("tieredImageNet", "train"), TEST, "leak", "trained on 5 of"),
        (None, TEST, "may_leak", "unknown"),
        (IMAGENET, ["golden retriever"], "may_leak", "not named by WordNet ids"),
    ],
)
def test_an_overlap_or_a_doubt_is_stated(trained_on, tested, kind, text):
    (stated,) = caveats(trained_on, tested)
    assert (stated.kind, text in stated.text) == (kind, True)


@pytest.mark.parametrize("trained_on", [standard_classes("miniImageNet", "train"), ["airfield", "church/indoor"]])
def test_other_classes_are_no_leak(trained_on):
    assert caveats(trained_on, TEST) == []


def test_a_sample_of_a_large_training_set_still_finds_a_copied_class():
    train = numbered_set([500] * 80)
    seen = Seen(["other"], sample_of([train]))
    scored = numbered_set([500] * 20, first=10**5)
    assert leak_caveats(seen, scored, "test", "model") == []
    copied = replace(scored, rows=np.concatenate([train.rows[:500], scored.rows[500:]]))
    assert [one.text for one in leak_caveats(seen, copied, "test", "model")] == [
        "leak: the model was trained on images of 1 of the test classes"
    ]
