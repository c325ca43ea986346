"""Every inductive head on features alone: 600 tasks of all different sizes, beside even ones with as many rows."""

import gc
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from absl import app, flags

import metashot
from benchmarks.made_up import Sizes, write_features, write_tasks
from benchmarks.rows import Row, record
from metashot.heads.catalogue import HEADS
from metashot.heads.fine_tuning import FineTuning
from metashot.heads.named import NamedHead
from metashot.utils.runtime import keep_freed_memory

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
ONLY = flags.DEFINE_list("only", [], "Time only these heads.")
_TASKS, _CLASSES, _ROWS, _WIDTH = 600, 100, 40, 128
_WAY, _SHOT, _QUERY = 8, 5, 10  # the means of the uneven tasks


def _all_different() -> list[Sizes]:
    """Draws tasks of 4 to 12 ways, 1 to 9 shots and 5 to 15 queries a class, of which no two have the same totals."""
    random = np.random.default_rng(0)
    by_totals: dict[tuple[int, int, int], Sizes] = {}
    while len(by_totals) < _TASKS:
        way = int(random.integers(_WAY - 4, _WAY + 5))
        shots = random.integers(1, 2 * _SHOT, way).tolist()
        queries = random.integers(_QUERY - 5, _QUERY + 6, way).tolist()
        by_totals[way, sum(shots), sum(queries)] = shots, queries
    return list(by_totals.values())


def _measure(folder: Path) -> Iterator[Row]:
    features = write_features(folder / "features.npz", _CLASSES, _ROWS, _WIDTH)
    files = {
        "even": write_tasks(folder / "even.json", [([_SHOT] * _WAY, [_QUERY] * _WAY)] * _TASKS, _CLASSES, _ROWS),
        "uneven": write_tasks(folder / "uneven.json", _all_different(), _CLASSES, _ROWS),
    }
    metashot.evaluate(method="centroid", dataset=features, tasks=100)  # TensorFlow's first use is slow
    gc.freeze()  # as the commands do
    on_features = {name: head for name, head in HEADS.items() if not issubclass(head, NamedHead | FineTuning)}
    for name in ONLY.value or [name for name, head in on_features.items() if not head.transductive]:
        seconds = {}
        for kind, file in files.items():
            gc.collect()
            held = psutil.Process().memory_info().rss
            started = time.perf_counter()
            metashot.evaluate(method=name, dataset=features, episodes=file)
            seconds[kind] = time.perf_counter() - started
        growth = (psutil.Process().memory_info().rss - held) / 1e6
        yield {"head": name, **seconds, "ratio": seconds["uneven"] / seconds["even"], "growth_mb": growth}


def main(_: list[str]) -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value, tasks=_TASKS, way=_WAY, shot=_SHOT, query=_QUERY, width=_WIDTH)


if __name__ == "__main__":
    app.run(main)
