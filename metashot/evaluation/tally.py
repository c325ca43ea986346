"""What is kept of the queries of many tasks: scores by task and by class, and any list of predictions."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from metashot.data.episodes import EpisodeBatch
from metashot.data.protocol import OUTLIER
from metashot.scoring.evaluator import Scores
from metashot.utils.outputs import OutputFile
from metashot.utils.statistics import auroc, ci95_over_groups, mean_and_ci95
from metashot.utils.text import cell

Listener = Callable[[Scores, EpisodeBatch], None]


class QueryTally:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes, self.per_task, self._aurocs = classes, list[float](), list[float]()
        self._classes_of_tasks: list[np.ndarray] = []
        self._right, self._asked = np.zeros((2, len(classes)), np.int64)

    def add(self, scores: Scores, tasks: EpisodeBatch) -> None:
        labels = tasks.query_labels
        is_known = labels != OUTLIER
        self.per_task += (100.0 * scores.right / is_known.sum(1)).tolist()
        self._classes_of_tasks.append(tasks.classes)
        classes = np.take_along_axis(tasks.classes, labels, 1)[is_known]
        np.add.at(self._asked, classes, 1)
        np.add.at(self._right, classes, (scores.predicted == labels)[is_known])
        if not is_known.all():
            self._aurocs += map(auroc, scores.familiarity, is_known)

    def scores(self) -> dict[str, Any]:
        """Gives the scores, in percent. Accuracy is on the queries of the task's own classes."""
        per_task = np.array(self.per_task)
        found = dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task), strict=True))
        if self._aurocs:
            found |= dict(zip(("auroc", "auroc_ci95"), mean_and_ci95(np.array(self._aurocs)), strict=True))
        return {**found, "per_task": per_task.round(4).tolist()}

    def ci95_classes(self) -> float | None:
        """Returns an interval that also allows for the draw of the classes and of their images."""
        if len({classes.shape[1] for classes in self._classes_of_tasks}) > 1:  # the way varies
            return None
        classes = np.concatenate(self._classes_of_tasks)
        used, members = np.unique(classes, return_inverse=True)
        return ci95_over_groups(np.array(self.per_task), members.reshape(classes.shape), len(used))

    def per_class(self) -> dict[str, float]:
        counts = zip(self._classes, self._right.tolist(), self._asked.tolist(), strict=True)
        return {name: round(100 * right / asked, 4) for name, right, asked in counts if asked}


@contextmanager
def predictions_file(
    target: OutputFile, classes: Sequence[str], rows: Mapping[int, tuple[str, str]]
) -> Iterator[Listener]:
    """Writes each query's prediction. `rows` has each row's file and class."""
    done = 0

    def write(scores: Scores, tasks: EpisodeBatch) -> None:
        nonlocal done
        for numbers, predicted in zip(
            tasks.query_rows, np.take_along_axis(tasks.classes, scores.predicted, 1), strict=True
        ):
            writer.writerows(
                [done, *map(cell, (*rows[row], classes[taken]))] for row, taken in zip(numbers, predicted, strict=True)
            )
            done += 1

    with target.writing() as file:
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        writer = csv.writer(text)
        writer.writerow(["task", "file", "true", "predicted"])
        yield write
        text.detach()
