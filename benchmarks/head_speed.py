"""Each head that EasyFSL also has, beside it: tasks a second, and how often the two give the same label.

Needs `pip install torch easyfsl`. Both are handed the same ready tasks; EasyFSL takes them one at a time.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from absl import app, flags
from easyfsl import methods

from benchmarks.timing import median_seconds
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.tasks import TaskShape
from metashot.heads.catalogue import HEADS
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.settings import RunSettings
from metashot.scoring.evaluator import Evaluator
from metashot.utils import environment
from metashot.utils.files import write_json
from metashot.utils.runtime import keep_freed_memory

DATA_DIR = flags.DEFINE_string("data_dir", None, "The data root, with mini_features.")
ONLY = flags.DEFINE_string("only", "", "Measure only the heads whose name matches this pattern.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_TASKS, _SHAPE = 128, TaskShape(5, 1, 15)


class _PtMap(methods.PTMAP):
    """With the authors' centring, which EasyFSL leaves out."""

    def compute_features(self, images: torch.Tensor) -> torch.Tensor:
        rows = torch.nn.functional.normalize(super().compute_features(images))
        return torch.nn.functional.normalize(rows - rows.mean(0))


def _rivals(mean: torch.Tensor) -> dict[str, tuple[dict[str, Any], Any]]:
    """Gives, by our head's name, our settings and the rival classifier with the same."""
    centred = {"feature_centering": mean, "feature_normalization": 2}
    return {
        "centroid": ({}, methods.SimpleShot(**centred)),
        "simpleshot": ({}, methods.PrototypicalNetworks(**centred)),
        "bd_cspn": ({}, methods.BDCSPN(**centred)),
        "laplacianshot": ({}, methods.LaplacianShot(**centred)),
        "tim": (
            {"steps": 100},
            methods.TIM(fine_tuning_steps=100, cross_entropy_weight=0.1, temperature=15, feature_normalization=2),
        ),
        "pt_map": ({}, _PtMap(fine_tuning_steps=20)),
    }


def measure(name: str, settings: dict[str, Any], theirs: Any, splits: dict[str, Any]) -> dict[str, Any]:
    head, source = HEADS[name](**settings), EpisodeSource([splits["test"]], _SHAPE, 0, "test")
    head.calibrate(splits["train"])
    head.hints = replace(head.hints, worth_compiling=0)  # the rate is that of a long evaluation
    evaluator = Evaluator(head, source, _TASKS)
    batches: list[Episodes] = list(source.batches(evaluator.batch_size, _TASKS // evaluator.batch_size))
    support, labels, query, truth, _ = (tf.concat(parts, 0).numpy() for parts in zip(*batches, strict=True))
    tasks = list(zip(torch.tensor(support), torch.tensor(labels).long(), torch.tensor(query), strict=True))

    def our_labels() -> np.ndarray:
        return np.concatenate([evaluator.score_batch(batch).predicted for batch in batches])

    @torch.no_grad()
    def their_labels(count: int) -> np.ndarray:
        found = []
        for rows, classes, queries in tasks[:count]:
            theirs.process_support_set(rows, classes)
            found.append(theirs(queries).argmax(1).numpy())
        return np.array(found)

    timed = 4 if name in ("tim", "pt_map") else len(tasks)  # each of those takes EasyFSL a tenth of a second
    seconds = median_seconds({"ours": our_labels, "theirs": lambda: their_labels(timed)}, rounds=7, turn_seconds=0.3)
    rates = {"metashot": len(tasks) / seconds["ours"], "EasyFSL": timed / seconds["theirs"]}
    ours, others = our_labels(), their_labels(len(tasks))
    return {
        "head": name,
        "settings": settings,
        "tasks_per_second": rates,
        "ratio": rates["metashot"] / rates["EasyFSL"],
        "same_label": 100 * float(np.mean(ours == others)),
        "accuracy": {"metashot": 100 * float(np.mean(ours == truth)), "EasyFSL": 100 * float(np.mean(others == truth))},
    }


def main(_: list[str]) -> None:
    keep_freed_memory()
    dataset, measured = read_inputs(resolve_data(RunSettings(dataset="mini_features"), DATA_DIR.value)).files, []
    mean = torch.tensor(dataset.splits["train"].mean_row(), dtype=torch.float32)
    for name, (settings, theirs) in _rivals(mean).items():
        if re.search(ONLY.value, name):
            measured.append(measure(name, settings, theirs, dataset.splits))
            print(measured[-1], flush=True)
    if JSON.value:
        protocol = {"tasks": _TASKS, **_SHAPE._asdict(), "data": dataset.origin, "torch": str(torch.__version__)}
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **protocol, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
