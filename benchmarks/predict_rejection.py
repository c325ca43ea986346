"""What `predict --reject=0.05` loses of groceries from another visit, with `--known` photos and without.

The support is five photos a class from the `train` folder. Half of the kinds of product are unknown. The `test`
folder is from other visits to the shops: its first three photos of each class are for choosing the rule, and the
other seven for reporting it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags

from benchmarks.photo_domains import DATA, DRAWS, SHOTS, Classes, draws, fitted_on, paths_by_class, read, rows_of
from benchmarks.rows import Row, record
from metashot.backbones.public import ACCURATE, DEFAULT, SMALL
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.model import open_model
from metashot.utils.runtime import keep_freed_memory

SPLIT = flags.DEFINE_enum("split", "val", ["val", "test"], "Choose the rule on val; run test once.")
BACKBONES = flags.DEFINE_list("backbones", [DEFAULT, SMALL, ACCURATE], "The backbones to try.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_RATE, _KNOWN = 0.05, 60
_PHOTOS = {"val": slice(3), "test": slice(3, 10)}


def _known_classes(pool: Classes, random: np.random.RandomState, by_kind: bool) -> np.ndarray:
    """Draws half of the classes. With `by_kind`, those of one kind, such as Fruit/Apple, stay together."""
    kinds = ["/".join(Path(photos[0].name).relative_to(DATA.value).parts[2:4]) for photos in pool]
    groups = np.unique(kinds, return_inverse=True)[1] if by_kind else np.arange(len(pool))
    places = np.argsort(random.permutation(groups.max() + 1))[groups]
    return np.flatnonzero(places >= np.median(places))


def _rejected(fitted: Fitted, rows: np.ndarray, **sets_it: np.ndarray) -> np.ndarray:
    rejecting = Fitted(fitted.model, replace(fitted.support, **sets_it), fitted.assessment).rejecting(_RATE)  # type: ignore[arg-type]
    assert rejecting.rejection
    return fitted.familiarity(tf.constant(rows)).numpy() < rejecting.rejection.threshold


def _measure(backbone: str) -> Iterator[Row]:
    model = open_model(backbone, None, "logistic")
    paths = paths_by_class("grocery/train", slice(10))
    pool = read(model, paths)
    altered = {photo.name: photo.row for photos in read(model, paths, alter=True) for photo in photos}
    queries = read(model, paths_by_class("grocery/test", _PHOTOS[SPLIT.value]))
    rows, truth = rows_of(queries)
    for by_kind in (True, False):
        measured = defaultdict(list)
        for seed, (support, _) in enumerate(draws(pool, queries)):
            random = np.random.RandomState(seed)
            classes = _known_classes(pool, random, by_kind)
            fitted = fitted_on(model, [support[label] for label in classes])
            is_known = np.isin(truth, classes)
            given = random.choice(np.flatnonzero(is_known), _KNOWN, replace=False)
            is_scored = is_known & ~np.isin(np.arange(len(rows)), given)
            by_basis = {
                "support": _rejected(fitted, rows),
                "altered": _rejected(fitted, rows, altered_rows=np.array([altered[n] for n in fitted.support.names])),
                "known": _rejected(fitted, rows, known_rows=rows[given]),
            }
            for basis, is_rejected in by_basis.items():
                measured[basis].append([is_rejected[is_scored].mean(), is_rejected[~is_known].mean()])
        for basis, shares in measured.items():
            lost, rejected = (100 * np.mean(shares, 0)).tolist()
            yield {
                "backbone": backbone,
                "by_kind": by_kind,
                "basis": basis,
                "known_lost": lost,
                "unknown_rejected": rejected,
            }


def main(_: list[str]) -> None:
    keep_freed_memory()
    rows = (row for backbone in BACKBONES.value for row in _measure(backbone))
    caveats = ["the backbones may have seen these photos or their like"]
    protocol = {"split": SPLIT.value, "draws": DRAWS.value, "shots": SHOTS, "reject": _RATE, "known": _KNOWN}
    record(rows, JSON.value, **protocol, caveats=caveats)


if __name__ == "__main__":
    app.run(main)
