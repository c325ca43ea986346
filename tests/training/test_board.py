"""What TensorBoard serves, under each of its two loaders."""

import json
import math
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import tensorflow as tf

import metashot
from metashot.experiments import runner
from metashot.experiments.sweep import Sweep
from metashot.methods.catalogue import METHODS
from metashot.training.loop import Trainer
from metashot.utils.errors import Diverged
from tests.helpers import TINY, ToyLearner, write_features

pytestmark = [pytest.mark.xdist_group("board"), pytest.mark.usefixtures("eagerly")]


class Killed(BaseException):
    """Like `kill -9`, it lets nothing be saved."""


def killed_at(step):
    log = Trainer._log

    def log_and_die(trainer, board):
        log(trainer, board)
        if trainer.progress.step == step:
            raise Killed

    return log_and_die


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    data_dir = tmp_path_factory.mktemp("data")
    write_features(data_dir)

    def train(name, steps, **changes):
        settings = TINY | {"log_every": 1} | changes
        metashot.train("awgim_mini_1shot", workdir=folder / name, data_dir=data_dir, steps=steps, settings=settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "awgim", ToyLearner)
        for step in (7, 11):
            with pytest.MonkeyPatch.context() as dying, pytest.raises(Killed):  # noqa: PT012
                dying.setattr(Trainer, "_log", killed_at(step))
                train("killed", 12)
            time.sleep(1)  # event files are named by the second
        train("killed", 12)
        patch.setattr("metashot.runs.checkpoint.Progress.best", property(lambda progress: progress.validations[0]))
        train("extended", 12)
        train("extended", 16, validation_tasks=6)
    train_trial = runner.train

    def train_unless(training):
        if training.settings.learning_rate == 9:
            raise Diverged("the loss is NaN")
        train_trial(training)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "awgim", ToyLearner)
        patch.setattr(runner, "train", train_unless)
        grid = {"learning_rate": [0.1, 9]} | {name: [value] for name, value in TINY.items()}
        for steps in (1, 2):
            Sweep(grid, folder / "sweep", "awgim_mini_1shot", data_dir=data_dir, steps=steps, tasks=4).run()
    return folder


@contextmanager
def tensorboard(folder, load_fast):
    flags = [f"--logdir={folder}", f"--load_fast={load_fast}", "--host=127.0.0.1", "--port=0"]
    # Without TensorFlow it starts in a second, and reads in the same way.
    script = "import sys; sys.modules['tensorflow'] = None; from tensorboard import main; main.run_main()"
    with subprocess.Popen([sys.executable, "-c", script, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+:\d+", line)))
        finally:
            server.terminate()


@pytest.fixture(scope="module", params=["true", "false"])
def ask(request, logs):
    with tensorboard(logs, request.param) as address, requests.Session() as session:
        session.trust_env = False

        def get(path, **query):
            response = session.get(f"{address}/data/plugin/{path}", params=query, timeout=30)
            return response.json() if response.ok else []

        for _ in range(300):
            if len(rows_of(get)) >= 6 and steps_of(get, "killed", "loss/total")[-1:] == [12]:
                break
            time.sleep(0.1)
        time.sleep(0.5)
        yield get


def steps_of(ask, run, tag):
    return [step for _, step, _ in ask("scalars/scalars", run=f"{run}/tensorboard", tag=tag)]


def rows_of(ask):
    statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
    found = ask("hparams/session_groups", request=json.dumps({"allowedStatuses": statuses, "sliceSize": 99}))
    return found["sessionGroups"] if found else []


def test_a_killed_run_has_each_step_once(ask):
    assert steps_of(ask, "killed", "loss/total") == list(range(1, 13))
    assert steps_of(ask, "killed", "accuracy/validation") == [4, 8, 12]


@pytest.mark.parametrize("tag", ["accuracy/validation", "loss/validation", "accuracy/baseline"])
def test_other_validation_tasks_leave_the_earlier_points(ask, tag):
    assert steps_of(ask, "extended", tag) == [4, 8, 12, 16]


def test_an_extended_run_shows_its_new_settings(ask):
    (row,) = (row for row in rows_of(ask) if row["sessions"][0]["name"] == "extended/tensorboard")
    assert (row["hparams"]["steps"], row["hparams"]["validation_tasks"]) == (16, 6)


def test_a_sweep_shows_the_rows_of_its_file_each_with_its_run(ask, logs):
    trials = json.loads((logs / "sweep/sweep.json").read_text())["trials"]
    rows = [row["hparams"] for row in rows_of(ask) if row["sessions"][0]["name"].startswith("sweep/hparams")]
    shown = sorted((row["learning_rate"], row["diverged"], row["runs"]) for row in rows)
    assert shown == [(0.1, False, *trials[0]["runs"]), (9, True, *trials[1]["runs"])]
    assert Path(trials[0]["runs"][0], "run.json").exists()


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("aml_glyphs", {"image_size": 16, "filters": 4, "dropout": 0.0}),
        ("raml_mini_1shot", {"dataset": "glyphs_features", "dropout": 0.0}),
        ("awgim_glyphs", {"hidden": 8, "heads": 2}),
    ],
)
def test_the_loss_of_training_is_on_the_scale_of_validations(preset, settings):
    model = metashot.build(preset, settings=settings | {"batch_size": 2})
    dataset = model.learner.settings.dataset
    reading = {"image_size": 16} if dataset == "glyphs" else {}
    batch = next(iter(metashot.episodes(dataset, batch_size=2, settings=reading)))
    logits = model((batch.support, batch.support_labels, batch.query))
    tested = float(tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch.query_labels, logits)))
    metrics = model.update(batch).metrics
    assert float(metrics["query_ce_loss"]) == pytest.approx(tested, rel=0.2)
    assert float(metrics["loss"]) < 3 * max(tested, math.log(5))
