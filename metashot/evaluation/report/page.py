"""Lays a result and its diagnosis out as one page, which has no script and needs no other file."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.data.labelled import LabelledSet
from metashot.evaluation.caveats import marks
from metashot.evaluation.report import charts
from metashot.evaluation.report.diagnosis import Diagnosis, ScoredTask
from metashot.evaluation.report.origin import Origin
from metashot.evaluation.result import Result
from metashot.evaluation.summary import describe
from metashot.heads.predictor import Predictor
from metashot.utils.pages import data_url, templates_of
from metashot.utils.text import plain

_MOST_PAIRS, _MOST_CLASSES, _MOST_SHOTS, _MOST_QUERIES = 10, 10, 5, 15
_THUMBNAIL = 96


class Shown(NamedTuple):
    name: str  # of its file or row
    image: str | None
    taken_for: int | None = None  # a label, if it is a query that got the wrong one


class ShownClass(NamedTuple):
    label: int
    right: int
    asked: int
    support: list[Shown]
    queries: list[Shown]


def _thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "JPEG", quality=85)
    return data_url(file.getvalue())


def usual_range(per_task: Sequence[float]) -> str:
    ordered = sorted(per_task)
    if ordered[0] == ordered[-1]:
        return f"Every task scores {ordered[0]:.4g}%."
    left_out = len(ordered) // 20
    low, high = math.floor(ordered[left_out]), math.ceil(ordered[-1 - left_out])
    scores = f"{low}%" if low == high else f"from {low} to {high}%"
    return f"{'At least nine tasks in ten' if left_out else 'The tasks'} score {scores}."


class _Rows:
    """Finds the file behind a row of `pool`, which was made from `files`."""

    def __init__(self, files: LabelledSet, pool: LabelledSet, origin: Origin) -> None:
        self._files = files
        self._origin = origin
        self._in_files = np.zeros(pool.order.max() + 1, int)
        self._in_files[pool.order] = files.order

    def shown(self, rows: np.ndarray, numbers: np.ndarray, taken_for: Sequence[int | None]) -> list[Shown]:
        """Shows images as the method saw them, which may be turned."""
        in_files = self._in_files[numbers]
        pixels = rows if rows.ndim == 4 else self._files.take(in_files)
        images = [_thumbnail(one) if one.ndim == 3 else None for one in pixels]
        names = [self._origin.name_of_file(name) for name in self._files.names_of_rows(in_files)]
        return list(map(Shown, names, images, taken_for))


def _classes_of(scored: ScoredTask, rows: _Rows) -> list[ShownClass]:
    """Picks the classes with the most mistakes, and none without any. Wrong queries come first."""
    task, shown = scored.task, []
    is_wrong = (scored.predicted != task.query_labels) & (task.query_labels >= 0)
    mistakes = np.bincount(task.query_labels[is_wrong], minlength=len(task.classes))
    worst = np.argsort(-mistakes, stable=True)[: min(_MOST_CLASSES, np.count_nonzero(mistakes))]
    for label in np.sort(worst).tolist():
        shots = np.flatnonzero(task.support_labels == label)[:_MOST_SHOTS]
        asked = np.flatnonzero(task.query_labels == label)
        some = asked[np.argsort(~is_wrong[asked], stable=True)][:_MOST_QUERIES]
        taken_for = [int(scored.predicted[query]) if is_wrong[query] else None for query in some]
        support = rows.shown(task.support[shots], task.support_rows[shots], [None] * len(shots))
        queries = rows.shown(task.query[some], task.query_rows[some], taken_for)
        shown.append(ShownClass(label, len(asked) - int(mistakes[label]), len(asked), support, queries))
    return shown


def _examples(scored: ScoredTask, rows: _Rows) -> dict[int, Shown]:
    """Finds a support row of each class that a query was taken for."""
    task = scored.task
    labels = np.unique(scored.predicted[scored.predicted != task.query_labels]).tolist()
    firsts = np.array([np.argmax(task.support_labels == label) for label in labels])
    shown = rows.shown(task.support[firsts], task.support_rows[firsts], [None] * len(labels))
    return dict(zip(labels, shown, strict=True))


def page(
    result: Result, diagnosis: Diagnosis, predictor: Predictor, files: LabelledSet, pool: LabelledSet, origin: Origin
) -> str:
    rows = _Rows(files, pool, origin)
    explained = diagnosis.hardest[0]
    task = explained.task
    support, labels, query = (tf.constant(part[None]) for part in (task.support, task.support_labels, task.query))
    explanations = predictor.explain(support, labels, query, len(task.classes))
    bins = diagnosis.reliability() if predictor.gives_probabilities else None
    with_mistakes = [scored for scored in diagnosis.hardest if scored.accuracy < 100]
    environment = templates_of(__package__)
    environment.filters["private"] = origin.without_folders
    text = environment.get_template("page.html.jinja").render(
        result=result,
        heading=origin.heading(result),
        marks=marks([result]),
        described=describe(result),
        names=pool.classes,
        spread=charts.spread(result.per_task),
        usual_range=usual_range(result.per_task),
        reliability=bins and charts.reliability(bins),
        bins=bins,
        confusions=diagnosis.confusions(_MOST_PAIRS),
        hardest=[(scored, _classes_of(scored, rows), _examples(scored, rows)) for scored in with_mistakes],
        explained=explained,
        explanations=[(one, charts.heat_map(one, task.support_labels, task.query_labels)) for one in explanations],
    )
    return plain(text)
