"""Whether whatever made some features has seen the classes that they are tested on."""

import re
from collections.abc import Collection

from metashot.data.names import composed


def is_wordnet_id(name: str) -> bool:
    return bool(re.fullmatch(r"n\d{8}", name))


def leak_caveats(trained_on: Collection[str] | None, test_classes: Collection[str] | None) -> list[str]:
    """None means unknown."""
    unknown = "whether the extractor saw the test classes is unknown"
    if trained_on is None or test_classes is None:
        return [unknown]
    if seen := set(map(composed, trained_on)) & set(map(composed, test_classes)):
        return [f"leak: the extractor was trained on {len(seen)} of the test classes"]
    # "golden retriever" is one of ImageNet's classes, but no comparison of names would show it.
    if any(map(is_wordnet_id, trained_on)) and not all(map(is_wordnet_id, test_classes)):
        return [f"{unknown}: it was trained on ImageNet's classes, and these are not named by WordNet ids"]
    return []
