"""Which split each class belongs to: as folders or lists state it, or else by a seeded draw."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metashot.data.lists.list_files import Entry
from metashot.data.lists.list_tables import parts_of
from metashot.data.names import composed, folded
from metashot.utils.console import note
from metashot.utils.errors import DataError, some_of

_SHARES = {"test": 0.2, "val": 0.16}  # miniImageNet's
Splits = list[str | None]  # one for each class; None where nothing says


def drawn(
    names: Sequence[str], stated: Splits, wanted: Sequence[str], seed: int, counts: Mapping[str, int] | None = None
) -> Splits:
    """Draws splits.

    Each `wanted` split takes its classes from train: its share, but five where that leaves five to train on.
    """
    splits: Splits = [split or "train" for split in stated]
    free = [index for index, split in enumerate(splits) if split == "train"]
    free.sort(key=lambda index: hashlib.sha256(os.fsencode(f"{seed} {names[index]}")).digest())
    total, least = len(free), min(5, len(free) // (len(wanted) + 1))
    for split, share in _SHARES.items():
        if split in wanted:
            for _ in range(counts[split] if counts else max(round(share * total), least)):
                splits[free.pop()] = split
    return splits


def as_listed(names: Sequence[str], entries: Sequence[Entry]) -> Splits:
    """Gives each class the split that lists it.

    A list may name a class by a path that ends in it, and in another letter case.
    """
    exact, loose = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for index, name in enumerate(names):
        exact[composed(name)].append(index)
        loose[folded(name)].append(index)
    splits: Splits = [None] * len(names)
    unknown = []
    for entry in {(entry.split, entry.label): entry for entry in entries}.values():
        parts = parts_of(re.sub(r"/rot\d{3}$", "", composed(entry.label)))  # Omniglot's lists name each quarter-turn
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        found = next(filter(None, (exact.get(ending) or loose.get(folded(ending)) for ending in endings)), [])
        if len({names[index] for index in found}) != 1 and not entry.may_be_header:
            unknown.append(f"{entry.label} ({entry.place})")
        for index in found:
            if splits[index] not in (None, entry.split):
                raise DataError(
                    f"{entry.place}: {entry.label} is listed for both {splits[index]} and {entry.split}. "
                    "Keep each class in one split only."
                )
            splits[index] = entry.split
    if unknown:
        raise DataError(f"These listed classes have no images: {some_of(unknown)}. Add them, or mend the list.")
    return splits


class Completed(NamedTuple):
    splits: Splits  # a class that stays None is left out
    drawn: list[str]  # the names of the splits that had to be drawn


def completed(names: Sequence[str], stated: Splits, seed: int) -> Completed:
    """Draws any split that is not stated."""
    lacking = [split for split in _SHARES if split not in stated]
    unlisted = [name for name, split in zip(names, stated, strict=True) if split is None]
    if "train" not in stated and not unlisted:  # only classes to test on
        return Completed(stated, [])
    if "train" not in stated or not unlisted:
        return Completed(drawn(names, stated, lacking, seed), lacking)
    note(f"left out {len(unlisted)} classes that are in no list: {some_of(unlisted)}")
    splits = drawn(names, [split or "unlisted" for split in stated], lacking, seed)
    return Completed([None if split == "unlisted" else split for split in splits], lacking)
