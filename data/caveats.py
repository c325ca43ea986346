"""What must be said wherever a figure appears."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple


class Kind(StrEnum):
    SHORT_RUN = "short_run"
    SHORT_PRETRAINING = "short_pretraining"
    CHANGED_PRETRAINING = "changed_pretraining"  # with other settings than its preset's
    LEAK = "leak"  # the model or its backbone was trained on classes or images that it is scored on
    MAY_LEAK = "may_leak"  # whether it was is unknown
    CHOSEN_ON_SCORED = "chosen_on_scored"  # the scored classes chose its checkpoint or its settings
    STAND_IN = "stand_in"  # the features are not the published ones
    NOT_STANDARD = "not_standard"  # the data is not the published benchmark
    OTHER_DATA = "other_data"  # the run is scored on other data than it was trained on
    READ_DIFFERENTLY = "read_differently"  # the run's data is not as the release that trained it recorded it
    RAW_PIXELS = "raw_pixels"
    NO_TRAINING_CLASSES = "no_training_classes"  # a head had to do without their statistics
    RESCALED = "rescaled"
    CAPPED_QUERIES = "capped_queries"
    STATED = "stated"  # a sentence that came with no kind, as in a user's provenance.json


class Caveat(NamedTuple):
    kind: Kind
    text: str


def caveats_to_json(caveats: Iterable[Caveat]) -> dict[str, list[str]]:
    """Turns caveats into two lists of the same length, as every stored record has them."""
    listed = list(caveats)
    return {"caveats": [one.text for one in listed], "caveat_kinds": [one.kind.value for one in listed]}


def caveats_from_json(record: Mapping[str, Any]) -> list[Caveat]:
    texts, kinds = record.get("caveats", []), record.get("caveat_kinds", [])
    if len(kinds) != len(texts):  # as when a user has added a sentence
        kinds = [Kind.STATED] * len(texts)
    return [Caveat(Kind(kind), str(text)) for kind, text in zip(kinds, texts, strict=True)]
