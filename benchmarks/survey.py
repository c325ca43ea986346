"""Each command and public function on a small and a large made-up input, beside a floor.

A floor is the least that the work needs: reading its input, or its arithmetic in plain NumPy. A user also waits for
TensorFlow to load, so a ratio counts that time on both sides.
"""

import contextlib
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags
from PIL import Image

import metashot
from benchmarks.made_up import write_features, write_photos, write_tasks
from benchmarks.rows import Row, record
from metashot.utils.runtime import keep_freed_memory

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
SIZES = flags.DEFINE_list("sizes", ["small", "large"], "Which inputs to time.")
_BACKBONE, _WIDTH, _SHOT, _QUERY = "trained://conv4_mini", 384, 3, 7


class Size(NamedTuple):
    classes: int
    rows: int  # a class
    way: int
    tasks: int
    photos: int  # a class, of `photo_classes`
    photo_classes: int
    results: int
    steps: int


class Case(NamedTuple):
    name: str
    work: Callable[[], object]
    floor: Callable[[], object]
    floor_is: str


_SIZES = {"small": Size(40, 20, 6, 200, 4, 15, 2, 10), "large": Size(1_500, 60, 30, 3_000, 4, 250, 60, 200)}


def _seconds(work: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started


def _command(line: str) -> None:
    if metashot.main(line.split()):
        raise SystemExit(f"This failed: metashot {line}")


def _plain_centroids(size: Size, tasks: int) -> None:
    features = np.load("features.npz")["features"].reshape(size.classes, size.rows, -1)
    random = np.random.default_rng(0)
    for _ in range(tasks):
        rows = features[random.choice(size.classes, size.way, replace=False), : _SHOT + _QUERY]
        rows = rows / np.linalg.norm(rows, axis=-1, keepdims=True)
        (rows[:, _SHOT:].reshape(-1, _WIDTH) @ rows[:, :_SHOT].mean(1).T).argmax(1)


def _on_features(size: Size) -> Iterator[Case]:
    write_features(Path("features.npz"), size.classes, size.rows, _WIDTH)
    random = np.random.default_rng(0)
    ways = random.integers(size.way // 2, size.way * 3 // 2, min(size.tasks, 600) // 2)
    uneven = [(random.integers(1, 2 * _SHOT, way).tolist(), [_QUERY] * way) for way in ways]
    write_tasks(Path("uneven.json"), uneven, size.classes, size.rows)
    shape = f"--way={size.way} --query={_QUERY} --tasks={size.tasks}"
    scoring = f"evaluate --method=centroid --dataset=features.npz --shot={_SHOT} {shape}"

    def case(name: str, line: str, tasks: int = size.tasks, also: Callable[[], object] = lambda: None) -> Case:
        def floor() -> None:
            _plain_centroids(size, tasks)
            also()

        return Case(name, lambda: _command(line), floor, "NumPy's centroids")

    def write_rows() -> None:
        csv.writer(io.StringIO()).writerows([[0, "row 1", "1", "2"]] * size.tasks * size.way * _QUERY)

    yield Case("inspect", lambda: _command("inspect features.npz"), lambda: dict(np.load("features.npz")), "reading")
    yield case("evaluate", f"{scoring} --json=result.json")
    yield case("evaluate --imbalance", f"{scoring} --imbalance=2")
    yield case("evaluate --outliers", f"{scoring} --outliers=3")
    yield case("evaluate --report", f"{scoring} --report=report.html")
    yield case("evaluate --predictions", f"{scoring} --predictions=predictions.csv", also=write_rows)
    yield case("evaluate --save_episodes", f"{scoring} --save_episodes=even.json")
    from_file = "evaluate --method=centroid --dataset=features.npz --episodes="
    yield case("evaluate --episodes", f"{from_file}even.json", also=lambda: json.loads(Path("even.json").read_bytes()))
    yield case("evaluate --episodes, uneven", f"{from_file}uneven.json", len(uneven))
    tuning = scoring.replace("centroid", "simpleshot") + " --tune"
    yield case("evaluate --tune", tuning, 2 * size.tasks + 3 * min(size.tasks, 600))
    table = f"benchmark --methods=centroid,simpleshot --datasets=features.npz --shots=1,{_SHOT} {shape}"
    yield case("benchmark", table, 6 * size.tasks)
    yield case("benchmark, finished", table, 0)
    grid = f"--set=dataset=features.npz --set=way={size.way} --set=shot={_SHOT} --set=query={_QUERY}"
    sweep = f"sweep --method=simpleshot --set=transform=CL2N,UN {grid} --tasks={size.tasks}"
    yield case("sweep", sweep, 6 * size.tasks)

    def draw() -> None:
        drawn = metashot.episodes("features.npz", way=size.way, shot=_SHOT, query=_QUERY)
        for _ in islice(drawn, size.tasks):
            pass

    yield Case("episodes", draw, lambda: _plain_centroids(size, size.tasks), "NumPy's centroids")
    copies = [Path(f"result{number}.json") for number in range(size.results)]
    for copy in copies:
        copy.write_bytes(Path("result.json").read_bytes())
    yield Case(
        "compare --out",
        lambda: metashot.compare(*copies, out="compared"),
        lambda: [json.loads(copy.read_bytes()) for copy in copies],
        "reading",
    )


def _multiply(gflop: float) -> None:
    square = np.ones((1000, 1000), np.float32)
    for _ in range(round(gflop / 2)):
        square @ square


def _on_runs(size: Size) -> Iterator[Case]:
    """Yields the cases of training and of a loaded model.

    A floor is a count of the products' operations, at the speed of NumPy's large ones.
    """
    settings = {"dataset": "features.npz", "query": _QUERY, "validation_tasks": 100}
    a_task = 2e-9 * 5 * _QUERY * 5 * (128 * 128 + 128 * 4 * _WIDTH + 2 * 128 * 64)  # the generator and its decoders
    yield Case(
        "train",
        lambda: metashot.train("awgim_glyphs", workdir="run", steps=size.steps, settings=settings),
        lambda: _multiply(3 * 16 * size.steps * a_task),
        "its products",
    )
    yield Case("inspect, a run", lambda: _command("inspect run"), lambda: _read(Path("run")), "reading")
    yield Case("load", lambda: metashot.load("run"), lambda: _read(Path("run")), "reading")
    model = metashot.load("run")
    tasks = size.tasks // 10
    batch = next(iter(metashot.episodes("features.npz", query=_QUERY, batch_size=tasks)))
    inputs = batch.support, batch.support_labels, batch.query
    yield Case("a loaded model", lambda: model(inputs), lambda: _multiply(tasks * a_task), "its products")
    yield Case("its predict", lambda: model.predict(inputs), lambda: _multiply(tasks * a_task), "its products")
    yield Case(
        "pretrain",
        lambda: metashot.pretrain("conv4_glyphs", workdir="backbone", steps=size.steps),
        lambda: _multiply(3 * 64 * size.steps * 2e-9 * 9 * 32 * (1024 + 32 * (256 + 64 + 16))),
        "its products",
    )
    table = "reproduce awgim_table3 --print_commands"
    yield Case("reproduce --print_commands", lambda: _command(table), lambda: None, "nothing")


def _read(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        path.read_bytes()


def _on_photos(size: Size) -> Iterator[Case]:
    paths = write_photos(Path("photos"), size.photo_classes, size.photos, 400)

    def decode() -> None:
        for path in paths:
            Image.open(path).resize((84, 84), Image.Resampling.LANCZOS)

    def embed() -> None:
        decode()
        _multiply(len(paths) * 2e-9 * 9 * 64 * (3 * 84**2 + 64 * (42**2 + 21**2 + 10**2)))

    def case(name: str, work: Callable[[], object]) -> Case:
        return Case(name, work, embed, "decoding, and the products")

    def prepare() -> Any:
        return metashot.prepare("conv4_folder", data_dir="photos")

    yield Case("prepare", prepare, decode, "decoding")
    yield Case("prepare, cached", prepare, lambda: [path.stat() for path in paths], "listing")
    yield case("embed", lambda: metashot.embed(_BACKBONE, "photos", "embedded"))
    classifier = metashot.Classifier(backbone=_BACKBONE, reject=0.05)
    yield case("Classifier.fit", lambda: classifier.fit("photos"))
    arrays = [np.asarray(Image.open(path)) for path in paths]
    yield case("Classifier.predict", lambda: classifier.predict(arrays))
    yield Case("Classifier.save", lambda: classifier.save("export"), lambda: _read(Path("export")), "reading")
    yield Case("Classifier.load", lambda: classifier.load("export"), lambda: _read(Path("export")), "reading")
    yield Case("Classifier.save_onnx", lambda: classifier.save_onnx("model.onnx"), lambda: None, "nothing")
    yield Case("Classifier.save_tflite", lambda: classifier.save_tflite("model.tflite"), lambda: None, "nothing")
    labelling = f"predict --backbone={_BACKBONE} --support=photos --query=photos --csv=labels.csv --report=photos.html"
    yield Case("predict --report, cached", lambda: _command(labelling), lambda: _read(Path("photos")), "reading")


def _measure(loading: float) -> Iterator[Row]:
    for name in SIZES.value:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["METASHOT_CACHE"] = f"{folder}/cache"
            for cases in (_on_features, _on_runs, _on_photos):
                for case in cases(_SIZES[name]):
                    seconds = _seconds(case.work)
                    floor = _seconds(case.floor)
                    timed = {"seconds": seconds, "floor": floor, "ratio": (loading + seconds) / (loading + floor)}
                    yield {"work": case.name, "size": name, **timed, "floor_is": case.floor_is}


def main(_: list[str]) -> None:
    keep_freed_memory()
    loading = _seconds(lambda: subprocess.run([sys.executable, "-c", "import tensorflow, keras"], capture_output=True))
    sizes = {name: size._asdict() for name, size in _SIZES.items()}
    record(_measure(loading), JSON.value, loading_seconds=loading, sizes=sizes)


if __name__ == "__main__":
    app.run(main)
