"""Whether a model has seen the classes that it is scored on, by their names or by their images."""

import base64
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from metashot.data.caveats import Caveat, Kind
from metashot.data.labelled import LabelledSet
from metashot.data.names import composed, folded, tidied

FEW = 0.005  # a smaller share of copied rows cannot move a figure by more than its interval
_MOST_DIGESTS = 8_192


class Seen(NamedTuple):
    """What a model was trained and validated on. None means unknown."""

    classes: list[str] | None
    images: str | None = None  # as `sample_of` gives them
    chosen_on: Sequence[str] = ()  # the classes whose validation chose its checkpoint
    chosen_images: str | None = None  # a sample of those classes' rows


def is_wordnet_id(name: str) -> bool:
    return bool(re.fullmatch(r"n\d{8}", name))


def _encoded(digests: Iterable[np.ndarray]) -> str:
    lowest = np.unique(np.concatenate([np.zeros(0, np.uint64), *digests]))[:_MOST_DIGESTS]
    return base64.b64encode(lowest.astype("<u8").tobytes()).decode()


def _decoded(sample: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(sample), "<u8")


def sample_of(splits: Iterable[LabelledSet]) -> str:
    """Returns the lowest digests of these rows, as text.

    That is all of a small set, and a fair sample of a large one.
    """
    return _encoded(split.digests for split in splits)


def together(parts: Collection[Seen]) -> Seen:
    lists = [part.classes for part in parts if part.classes is not None]
    samples = [_decoded(part.images) for part in parts if part.images]
    classes = sorted({name for names in lists for name in names}) if len(lists) == len(parts) else None
    chosen_on = sorted({name for part in parts for name in part.chosen_on})
    chosen = [_decoded(part.chosen_images) for part in parts if part.chosen_images]
    return Seen(classes, _encoded(samples) if samples else None, chosen_on, _encoded(chosen) if chosen else None)


def classes_with_images(images: str | None, scored: LabelledSet) -> list[str]:
    """Lists the classes that hold any of these sampled images, unless such copies are few in all."""
    if not images:
        return []
    sample = _decoded(images)
    is_copy = np.isin(scored.digests, sample)
    could_match = len(scored.order) if len(sample) < _MOST_DIGESTS else np.sum(scored.digests <= sample[-1])
    if is_copy.sum() < max(1, FEW * could_match):
        return []
    return [scored.classes[label] for label in np.unique(scored.labels[is_copy])]


def _loosely(name: str) -> str:
    """Simplifies a name, so that Dog_07 and "dog 7" are equal."""
    words = re.findall(r"\d+|[^\W\d_]+", folded(name))
    return "".join(word.lstrip("0") or "0" for word in words) or tidied(name)


def stated_by_a_user(names: list[str] | None, splits: Iterable[LabelledSet]) -> list[str] | None:
    """Turns a user's `trained_on` into the data's own class names, or into None if the two cannot be compared.

    They can be if they share a name, or if both are WordNet ids. An empty list says that it saw no class.
    """
    if not names:
        return names
    classes = [name for split in splits if split.has_names for name in split.classes]
    exact = set(classes)
    inexact = {_loosely(name) for name in names if name not in exact}
    meant = {*names, *(name for name in classes if _loosely(name) in inexact)}
    is_in_wordnet = all(is_wordnet_id(tidied(name)) for name in names)
    return sorted(meant) if meant & exact or is_in_wordnet else None


def _shared(names: Iterable[str], scored: LabelledSet) -> int:
    return len(set(map(composed, names)) & set(map(composed, scored.classes)))


def _in_words(split: str) -> str:
    return "these classes" if split == "all" else f"the {split} classes"


def choice_caveats(seen: Seen, scored: LabelledSet, split: str, what: str) -> list[Caveat]:
    """Marks classes that chose the checkpoint.

    The best of many checkpoints scores too well on the classes that picked it.
    """
    if count := _shared(seen.chosen_on, scored) or len(classes_with_images(seen.chosen_images, scored)):
        return [Caveat(Kind.CHOSEN_ON_SCORED, f"the {what}'s checkpoint was chosen on {count} of {_in_words(split)}")]
    return []


def leak_caveats(seen: Seen, scored: LabelledSet, split: str, what: str) -> list[Caveat]:
    """Marks classes that were or may have been trained on.

    `what` is the model or the extractor, as the sentence is to call it.
    """
    classes = _in_words(split)
    if by_name := _shared(seen.classes or (), scored):
        return [Caveat(Kind.LEAK, f"leak: the {what} was trained on {by_name} of {classes}")]
    if by_content := classes_with_images(seen.images, scored):
        text = f"leak: the {what} was trained on images of {len(by_content)} of {classes}"
        return [Caveat(Kind.LEAK, text)]
    unknown = f"whether the {what} saw {classes} is unknown"
    if seen.classes is None or not scored.has_names:
        return [Caveat(Kind.MAY_LEAK, unknown)]
    # "golden retriever" is one of ImageNet's classes, but no comparison of names would show it.
    if any(map(is_wordnet_id, seen.classes)) and not all(map(is_wordnet_id, scored.classes)):
        reason = "it was trained on ImageNet's classes, and these are not named by WordNet ids"
        return [Caveat(Kind.MAY_LEAK, f"{unknown}: {reason}")]
    return []
