"""`metashot predict` on groceries, satellite tiles and CIFAR-FS, with all classes at once and five photos of each.

Beside it stands DINOv2-small under scikit-learn's default logistic regression, on the same draws.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.linear_model import LogisticRegression

from benchmarks.calibration import calibration_error
from benchmarks.photo_domains import (
    DOMAINS,
    DRAWS,
    SHOTS,
    Classes,
    draws,
    fitted_on,
    paths_by_class,
    read,
    rows_of,
)
from benchmarks.rows import Row, record
from metashot.backbones.public import ACCURATE, DEFAULT, SMALL
from metashot.classifier.fit.estimate import Estimate, Judged
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.model import Model, open_model
from metashot.utils.runtime import keep_freed_memory
from metashot.utils.statistics import mean_and_ci95

SPLIT = flags.DEFINE_enum("split", "val", ["val", "test"], "Choose settings on val; run test once.")
BACKBONES = flags.DEFINE_list("backbones", [DEFAULT, SMALL, ACCURATE], "The default one comes first.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
Draws = list[tuple[Classes, Classes]]


def _estimated(fitted: Fitted, queries: Classes) -> tuple[Estimate | None, np.ndarray, np.ndarray]:
    """Returns the estimate, each query's confidence, and whether each is right."""
    rows, truth = rows_of(queries)
    chances = fitted.classify(tf.constant(rows))["probabilities"].numpy()
    return fitted.estimate([Judged(one, True) for one in chances.max(1)]), chances.max(1), chances.argmax(1) == truth


def _closed_set(model: Model, method: str | None, drawn: Draws, script: list[float]) -> Row:
    measured, confidences, rights = defaultdict(list), [], []
    for support, queries in drawn:
        fitted = fitted_on(model, support, method)
        estimate, confidence, is_right = _estimated(fitted, queries)
        assert estimate
        assert fitted.assessment.score
        confidences.append(confidence)
        rights.append(is_right)
        truth = 100 * is_right.mean()
        measured["estimate"].append(estimate.accuracy)
        measured["estimate_error"].append(abs(estimate.accuracy - truth))
        measured["interval_covers"].append(100 * (estimate.low <= truth <= estimate.high))
        measured["interval_width"].append(estimate.high - estimate.low)
        measured["cross_validation"].append(fitted.assessment.score.accuracy)
    accuracies = 100 * np.mean(rights, 1)
    return {
        "model": str(fitted.model),
        **dict(zip(("accuracy", "ci95"), mean_and_ci95(accuracies), strict=True)),
        **dict(zip(("over_script", "over_script_ci95"), mean_and_ci95(accuracies - script), strict=True)),
        **{name: float(np.mean(values)) for name, values in measured.items()},
        "widest_interval": float(max(measured["interval_width"])),
        "calibration_error": calibration_error(np.concatenate(confidences), np.concatenate(rights)),
    }


def _width_with_more_photos(model: Model, pool: Classes, queries: Classes | None) -> float:
    estimates = (_estimated(fitted_on(model, support), rest)[0] for support, rest in draws(pool, queries, 2 * SHOTS))
    return float(np.mean([estimate.high - estimate.low for estimate in estimates if estimate]))


def _measure(backbone: str, script: dict[str, list[float]]) -> Iterator[Row]:
    model, domains = open_model(backbone, None, "logistic"), DOMAINS[SPLIT.value]
    for domain, (folder, used, others) in domains.items():
        pool = read(model, paths_by_class(folder, used))
        queries = read(model, paths_by_class(others, used)) if others else None
        drawn = list(draws(pool, queries))
        shape = {"domain": domain, "classes": len(pool), "queries": len(rows_of(drawn[0][1])[1]), "backbone": backbone}
        if backbone == DEFAULT:
            script[domain] = [100 * LogisticRegression().fit(*rows_of(s)).score(*rows_of(q)) for s, q in drawn]
            accuracy, ci95 = mean_and_ci95(np.array(script[domain]))
            yield {**shape, "method": "script", "accuracy": accuracy, "ci95": ci95}
            yield {**shape, "method": "logistic", **_closed_set(model, "logistic", drawn, script[domain])}
        row = {**shape, "method": None, **_closed_set(model, None, drawn, script[domain])}
        if queries or len(pool[0]) > 2 * SHOTS:
            row["width_with_twice_the_photos"] = _width_with_more_photos(model, pool, queries)
        yield row


def main(_: list[str]) -> None:
    keep_freed_memory()
    script, caveats = dict[str, list[float]](), ["the backbones may have seen these photos or their like"]
    rows = (row for backbone in BACKBONES.value for row in _measure(backbone, script))
    record(rows, JSON.value, split=SPLIT.value, draws=DRAWS.value, shots=SHOTS, caveats=caveats)


if __name__ == "__main__":
    app.run(main)
