"""The standard class splits, and how a user's copy differs from them."""

from collections.abc import Mapping
from importlib.resources import files

from metashot.data.caveats import Caveat, Kind
from metashot.data.labelled import LabelledSet
from metashot.utils.errors import DataError


def standard_classes(benchmark: str, split: str) -> list[str]:
    return (files(__package__) / "splits" / f"{benchmark.lower()}-{split}.txt").read_text("utf-8").split()


def check_test_classes(benchmark: str, splits: Mapping[str, LabelledSet]) -> list[Caveat]:
    """Refuses swapped splits, and returns a caveat if the test classes are not the standard ones."""
    standard = set(standard_classes(benchmark, "test"))
    for name in ("train", "val"):
        if set(splits[name].classes) == standard:
            raise DataError(
                f"{splits[name].source} holds {benchmark}'s test classes. The {name} and test splits seem to be "
                "swapped: swap them back."
            )
    if set(splits["test"].classes) != standard:
        return [Caveat(Kind.NOT_STANDARD, f"the test classes are not named as {benchmark}'s standard ones")]
    return []
