import pytest

from metashot.data.benchmarks import standard_classes
from metashot.data.leaks import leak_caveats

IMAGENET, TEST = standard_classes("ImageNet", "train"), standard_classes("miniImageNet", "test")


@pytest.mark.parametrize(
    ("trained_on", "tested", "caveat"),
    [
        (IMAGENET, TEST, "leak: the extractor was trained on 20 of the test classes"),
        (standard_classes("tieredImageNet", "train"), TEST, "trained on 5 of"),
        (None, TEST, "unknown"),
        (IMAGENET, None, "unknown"),
        (IMAGENET, ["golden retriever"], "not named by WordNet ids"),
    ],
)
def test_an_overlap_or_a_doubt_is_stated(trained_on, tested, caveat):
    (stated,) = leak_caveats(trained_on, tested)
    assert caveat in stated


@pytest.mark.parametrize("trained_on", [standard_classes("miniImageNet", "train"), ["airfield", "church/indoor"]])
def test_other_classes_are_no_leak(trained_on):
    assert leak_caveats(trained_on, TEST) == []
