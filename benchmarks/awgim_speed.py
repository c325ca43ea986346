"""AWGIM's whole steps, input pipeline and optimiser included: the tuned path beside the plain form."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from absl import app, flags

from benchmarks.shares import shares
from benchmarks.timing import MATMUL_GFLOP, Work, median_seconds, reference_matmul
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import LabelledSet
from metashot.data.tasks import TaskShape
from metashot.methods.awgim import AwgimLearner
from metashot.presets.catalogue import PRESETS
from metashot.presets.method_settings import AwgimSettings
from metashot.scoring.evaluator import Evaluator
from metashot.updates.step import TrainingStep
from metashot.utils import environment
from metashot.utils.files import write_json

ROUNDS = flags.DEFINE_integer("rounds", 5, "Timings of each form; the median is reported.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")

# GFLOP-equivalents: the authors' code, our limit, and the arithmetic alone.
REFERENCES = {
    ("training", 1): (410, 160, 120),
    ("training", 5): (900, 400, 290),
    ("inference", 1): (107, 10, 4),
    ("inference", 5): (250, 8, 2.5),
}
_ENDLESS = 10**7


@contextmanager
def _tensorflow_random() -> Iterator[None]:
    def dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None) -> tf.Tensor:
        return x if key is None else tf.nn.dropout(x, rate)

    with (
        mock.patch("metashot.models.layers.dropout", dropout),
        mock.patch("metashot.models.awgim.dropout", dropout),
        mock.patch("metashot.models.awgim.normal_like", lambda x, _: tf.random.normal(x.shape)),
    ):
        yield


def _training(learner: AwgimLearner, source: EpisodeSource) -> dict[str, Work]:
    step = TrainingStep(learner, learner.settings, source.row_shape)
    batches = iter(source.batches(learner.settings.batch_size, _ENDLESS))

    @tf.function(autograph=False)
    def plain(episodes: Episodes) -> tf.Tensor:
        with _tensorflow_random():
            return step.optimizer.apply(learner.update(episodes).gradients)

    return {"tuned": lambda: float(step.run(next(batches))["loss/total"]), "plain": lambda: float(plain(next(batches)))}


def _inference(learner: AwgimLearner, source: EpisodeSource) -> dict[str, Work]:
    tasks = learner.settings.batch_size
    scores = iter(Evaluator(learner, source, _ENDLESS))
    batches = iter(source.batches(tasks, _ENDLESS))

    @tf.function(autograph=False)
    def plain(episodes: Episodes) -> tf.Tensor:
        return learner.measure(episodes._replace(key=None))["accuracy/query"]

    return {"tuned": lambda: np.fromiter(scores, float, tasks), "plain": lambda: float(plain(next(batches)))}


def main(_: list[str]) -> None:
    rows = np.random.default_rng(0).random((38_400, 640), np.float32)
    order = np.random.default_rng(1).permutation(len(rows))
    features = LabelledSet(rows, tuple(map(str, range(64))), np.full(64, 600), order, "random features")
    print(f"{environment.hardware()}. GFLOP-equivalents are seconds × the matmul's GFLOP/s.\n")
    print("| a batch | authors' code | required | arithmetic alone | tuned | plain | tuned, s | plain, s | GFLOP/s |")
    print("|---" * 9 + "|")
    measured = []
    for (kind, shot), references in REFERENCES.items():
        settings = PRESETS[f"awgim_mini_{shot}shot"]
        assert isinstance(settings, AwgimSettings)
        source = EpisodeSource([features], TaskShape(settings.way, shot, settings.query), 0, "train")
        forms = (_training if kind == "training" else _inference)(AwgimLearner(settings, (640,)), source)
        seconds = median_seconds({"matmul": reference_matmul(), **forms}, ROUNDS.value)
        speed = MATMUL_GFLOP / seconds.pop("matmul")
        equivalents = {form: value * speed for form, value in seconds.items()}
        batch = f"{kind}, {shot}-shot, {settings.batch_size} tasks"
        figures = {"gflop_equivalents": equivalents, "seconds": seconds, "gflops": speed}
        measured.append({"batch": batch, **figures, "shares": shares(forms["tuned"])})
        cells = [*(f"{value:.1f}" for value in equivalents.values()), *(f"{value:.3f}" for value in seconds.values())]
        print("|", " | ".join([batch, *map(str, references), *cells, f"{speed:.0f}"]), "|", flush=True)
    if JSON.value:
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
