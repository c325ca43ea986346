"""`metashot predict` on groceries, satellite tiles and CIFAR-FS, with all classes at once and five photos of each.

Beside it stands DINOv2-small under scikit-learn's default logistic regression, on the same draws.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.calibration import calibration_error
from benchmarks.rows import Row, record
from metashot.backbones.public import ACCURATE, DEFAULT, SMALL
from metashot.classifier.fit.fitted import Fitted, fit
from metashot.classifier.fit.model import Model, open_model
from metashot.classifier.fit.support import Support
from metashot.classifier.photos.duplicates import find_copies
from metashot.classifier.photos.reading import Photo, read_photos
from metashot.data.images.decoding import Picture
from metashot.data.images.photo_folders import labelled_photos
from metashot.utils.runtime import keep_freed_memory
from metashot.utils.statistics import mean_and_ci95

DATA = flags.DEFINE_string("data_dir", None, "It holds grocery, eurosat and cifar-fs.", required=True)
SPLIT = flags.DEFINE_enum("split", "val", ["val", "test"], "Choose settings on val; run test once.")
DRAWS = flags.DEFINE_integer("draws", 10, "Support sets in each domain.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_SHOTS, _RATE = 5, 0.05
# The folder that the support is drawn from, the photos used of each class, and the queries' folder if it is another.
# No photo of val is a query in test.
_DOMAINS: dict[str, dict[str, tuple[str, slice, str | None]]] = {
    "val": {
        "groceries": ("grocery/train", slice(10), None),
        "EuroSAT": ("eurosat", slice(15), None),
        "CIFAR-FS": ("cifar-fs/val", slice(12), None),
    },
    "test": {
        "groceries": ("grocery/train", slice(10), "grocery/test"),
        "EuroSAT": ("eurosat", slice(15, 40), None),
        "CIFAR-FS": ("cifar-fs/test", slice(15), None),
    },
}
Classes = list[list[Photo]]


def _read(model: Model, folder: str, used: slice) -> Classes:
    listing, classes = labelled_photos(Path(DATA.value, folder), leaves=True), defaultdict[str, list[Picture]](list)
    for picture, label in zip(listing.pictures, listing.labels, strict=True):
        classes[label].append(picture)
    return [[p for p in read_photos(model, classes[name][used]) if isinstance(p, Photo)] for name in sorted(classes)]


def _rows(classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    labels = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    return np.array([photo.row for photos in classes for photo in photos]), labels


def _draws(pool: Classes, queries: Classes | None) -> Iterator[tuple[Classes, Classes]]:
    for seed in range(DRAWS.value):
        random = np.random.RandomState(seed)
        chosen = [random.permutation(len(photos))[:_SHOTS] for photos in pool]
        support = [[p for n, p in enumerate(photos) if n in ours] for photos, ours in zip(pool, chosen, strict=True)]
        rest = [[p for n, p in enumerate(photos) if n not in ours] for photos, ours in zip(pool, chosen, strict=True)]
        yield support, queries or rest


def _fit(model: Model, classes: Classes, method: str | None = None) -> Fitted:
    names, digests, _, thumbnails, _ = map(list, zip(*(photo for photos in classes for photo in photos), strict=True))
    rows, labels = _rows(classes)
    numbers = list(range(len(classes)))
    return fit(
        model, Support(numbers, labels, names, digests, rows, thumbnails, names, find_copies(thumbnails)), method
    )


def _closed_set(model: Model, method: str | None, draws: list[tuple[Classes, Classes]], script: list[float]) -> Row:
    accuracies, estimates, covered, confidence, correct = [], [], [], [], []
    for support, queries in draws:
        fitted, (rows, truth) = _fit(model, support, method), _rows(queries)
        chances, score = fitted.classify(tf.constant(rows))["probabilities"].numpy(), fitted.assessment.score
        assert score
        confidence.append(chances.max(1))
        correct.append(chances.argmax(1) == truth)
        accuracies.append(100 * correct[-1].mean())
        estimates.append(score.accuracy)
        covered.append(score.interval[0] <= accuracies[-1] <= score.interval[1])
    return {
        "model": str(fitted.model),
        **dict(zip(("accuracy", "ci95"), mean_and_ci95(np.array(accuracies)), strict=True)),
        **dict(zip(("over_script", "over_script_ci95"), mean_and_ci95(np.subtract(accuracies, script)), strict=True)),
        "estimate": float(np.mean(estimates)),
        "interval_covers": 100 * float(np.mean(covered)),
        "calibration_error": calibration_error(np.concatenate(confidence), np.concatenate(correct)),
    }


def _kind(photo: Photo) -> str:
    """Such as Fruit/Apple, which holds five classes."""
    return "/".join(Path(photo.name).relative_to(DATA.value).parts[2:4])


def _open_set(model: Model, draws: list[tuple[Classes, Classes]], tiles: Classes, by_kind: bool) -> Row:
    """A random half of the classes is unknown. With `by_kind`, those of one kind stay together."""
    measured, classes = defaultdict(list), len(draws[0][0])
    groups = (
        np.unique([_kind(photos[0]) for photos in draws[0][0]], return_inverse=True)[1]
        if by_kind
        else np.arange(classes)
    )
    for seed, (support, queries) in enumerate(draws):
        places = np.argsort(np.random.RandomState(seed).permutation(groups.max() + 1))[groups]
        known = np.flatnonzero(places >= np.median(places))
        fitted, (rows, truth) = _fit(model, [support[label] for label in known]).rejecting(_RATE), _rows(queries)
        assert fitted.rejection
        familiarity, is_known = fitted.familiarity(rows).numpy(), np.isin(truth, known)
        is_rejected = familiarity < fitted.rejection.threshold
        measured["auroc"].append(roc_auc_score(is_known, familiarity))
        measured["known_lost"].append(is_rejected[is_known].mean())
        measured["unknown_rejected"].append(is_rejected[~is_known].mean())
        measured["tiles_rejected"].append(np.mean(fitted.familiarity(_rows(tiles)[0]) < fitted.rejection.threshold))
    means = {name: 100 * float(np.mean(values)) for name, values in measured.items()}
    return means | {"most_known_lost": 100 * float(max(measured["known_lost"]))}


def _measure(backbone: str, script: dict[str, list[float]]) -> Iterator[Row]:
    model, domains = open_model(backbone, None, "logistic"), _DOMAINS[SPLIT.value]
    for domain, (folder, used, others) in domains.items():
        draws = list(_draws(_read(model, folder, used), _read(model, others, used) if others else None))
        shape = {"domain": domain, "classes": len(draws[0][0]), "queries": len(_rows(draws[0][1])[1])}
        if backbone == DEFAULT:
            script[domain] = [100 * LogisticRegression().fit(*_rows(s)).score(*_rows(q)) for s, q in draws]
            accuracy, ci95 = mean_and_ci95(np.array(script[domain]))
            yield {**shape, "backbone": backbone, "method": "script", "accuracy": accuracy, "ci95": ci95}
        for method in (None, "logistic"):
            row = {**shape, "backbone": backbone, "method": method, **_closed_set(model, method, draws, script[domain])}
            if domain == "groceries" and not method:
                tiles = _read(model, *domains["EuroSAT"][:2])
                row |= {
                    f"unknown_{half}": _open_set(model, draws, tiles, half == "kinds") for half in ("classes", "kinds")
                }
            yield row


def main(_: list[str]) -> None:
    keep_freed_memory()
    script, caveats = dict[str, list[float]](), ["the backbones may have seen these photos or their like"]
    rows = (row for backbone in (DEFAULT, SMALL, ACCURATE) for row in _measure(backbone, script))
    record(rows, JSON.value, split=SPLIT.value, draws=DRAWS.value, shots=_SHOTS, reject=_RATE, caveats=caveats)


if __name__ == "__main__":
    app.run(main)
