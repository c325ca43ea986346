"""The sizes of our Meta-Dataset tasks beside those of the authors' sampler, and the time of 600 of them with `ridge`.

`--sampling` is meta_dataset/data/sampling.py of github.com/google-research/meta-dataset, which this runs.
It fails if a Kolmogorov-Smirnov test tells any two distributions apart.
"""

import runpy
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from absl import app, flags
from scipy.stats import ks_2samp

import metashot
from benchmarks.made_up import write_features
from benchmarks.rows import Row, record
from metashot.data.meta_dataset import draw_sizes

SAMPLING = flags.DEFINE_string("sampling", None, "The authors' sampling.py.", required=True)
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_TASKS = 10_000
_LEAST_CHANCE = 0.001
_CLASS_SIZES = {
    "20 classes of 600": np.full(20, 600),
    "423 classes of 20": np.full(423, 20),
    "200 classes of 6 to 440": np.geomspace(6, 440, 200).astype(int),
}
_THEIR_DEFAULTS = {  # of data_config_common.gin and variable_way_and_shot.gin
    **dict.fromkeys(("num_ways", "num_support", "num_query")),
    **{"min_ways": 5, "max_ways_upper_bound": 50, "max_num_query": 10, "min_examples_in_class": 0},
    **{"max_support_set_size": 500, "max_support_size_contrib_per_class": 100},
    **{"min_log_weight": np.log(0.5), "max_log_weight": np.log(2), "episode_description_switch_frequency": 1},
    **{"ignore_dag_ontology": False, "ignore_bilevel_ontology": False},
}


def _their_sampler(class_sizes: np.ndarray) -> Any:
    unused = {name: mock.Mock() for name in ("meta_dataset", "meta_dataset.data")}  # they serve the hierarchies
    with mock.patch.dict(sys.modules, unused):
        module = runpy.run_path(SAMPLING.value)
    module["RNG"].seed(1)
    data = SimpleNamespace(
        get_classes=lambda _: range(len(class_sizes)), get_total_images_per_class=lambda label, pool: class_sizes[label]
    )
    return module["EpisodeDescriptionSampler"](data, "test", SimpleNamespace(**_THEIR_DEFAULTS))


def _measure() -> Iterator[Row]:
    for name, class_sizes in _CLASS_SIZES.items():
        sampler = _their_sampler(class_sizes)
        theirs = [np.array(sampler.sample_episode_description()) for _ in range(_TASKS)]
        ours = [draw_sizes(class_sizes, np.random.RandomState([0, number])) for number in range(_TASKS)]
        sizes = {
            "way": ([len(task.shots) for task in ours], [len(task) for task in theirs]),
            "shot": ([task.shots[0] for task in ours], [task[0, 1] for task in theirs]),
            "support": ([task.shots.sum() for task in ours], [task[:, 1].sum() for task in theirs]),
            "query": ([task.queries for task in ours], [task[0, 2] for task in theirs]),
        }
        for size, (our, their) in sizes.items():
            means = {"ours": float(np.mean(our)), "theirs": float(np.mean(their))}
            yield {"data": name, "size": size, **means, "p": float(ks_2samp(our, their, method="asymp").pvalue)}


def _seconds_of_ridge() -> float:
    with tempfile.TemporaryDirectory() as folder:
        features = write_features(Path(folder, "features.npz"), 125, 300, 640)
        started = time.perf_counter()
        metashot.evaluate(method="ridge", dataset=features, sampler="meta_dataset")
        return time.perf_counter() - started


def main(_: list[str]) -> None:
    rows = list(_measure())
    seconds = _seconds_of_ridge()
    print(f"600 tasks with ridge took {seconds:.1f} s.")
    record(rows, JSON.value, tasks=_TASKS, ridge_seconds=seconds)
    if min(row["p"] for row in rows) < _LEAST_CHANCE:
        raise SystemExit("The distributions differ.")


if __name__ == "__main__":
    app.run(main)
