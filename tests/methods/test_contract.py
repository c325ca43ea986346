"""What every learner must do, through the real loop and evaluator. A new method adds one line to `CASES`."""

import gc
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import metashot
from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import LabelledSet
from metashot.data.tasks import TaskShape
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import resolve_data
from metashot.methods.catalogue import METHODS
from metashot.methods.gradient import GradientLearner
from metashot.presets.catalogue import PRESETS
from metashot.presets.overrides import override
from metashot.runs.checkpoint import Run
from metashot.runs.folder import RunFolder
from metashot.runs.restoring import restored_learner
from metashot.scoring.evaluator import Evaluator
from metashot.training.loop import Trainer
from metashot.training.train import make_job
from metashot.utils.errors import UserError
from metashot.utils.statistics import mean_and_ci95
from tests.helpers import (
    TINY,
    TINY_AWGIM,
    assert_close,
    assert_same_run,
    grouped_cases,
    latest,
    random_backbone,
    users_model,
)

TINY_IMAGES = {**TINY, "dataset": "glyphs", "image_size": 16, "filters": 4, "tasks_per_group": 1, "validate_every": 8}
TINY_FEATURES = {**TINY, "dataset": "glyphs_features", "tasks_per_group": 1}
ONE_STEP = {"inner_steps": 1, "test_inner_steps": 2}
# A pre-trained backbone's file, and a user's Keras model.
STORED, USERS = (
    {**TINY, "dataset": "glyphs", "tasks_per_group": 1, "validate_every": 8, "backbone": name}
    for name in ("stored.npz", "users.keras")
)
CASES = {
    "awgim": ("awgim_glyphs", TINY_AWGIM),
    "meta_sgd": ("aml_glyphs", TINY_IMAGES),
    "maml": ("aml_maml_mini_1shot", {**TINY_IMAGES, "inner_steps": 1, "test_inner_steps": 3}),
    "reptile": ("reptile_attention_mini_1shot", {**TINY_IMAGES, "inner_steps": 2, "test_inner_steps": 3}),
    "raml": ("raml_glyphs", STORED),
    "leo": ("leo_mini_1shot", {**TINY_FEATURES, "latents": 4, "latent_steps": 2, "weight_steps": 1}),
    "awgim_plus": ("awgim_plus_mini_1shot", TINY_FEATURES),
    "centroid": ("centroid_mini_1shot", TINY_FEATURES),
    "logistic": ("logistic_mini_1shot", {**TINY_FEATURES, "learning_rate": 0.1}),
    "protonet": ("protonet_mini_1shot", TINY_IMAGES),
    "anil": ("anil_mini_1shot", TINY_IMAGES | ONE_STEP),
    "boil": ("boil_mini_1shot", TINY_IMAGES),
    "metacurvature": ("metacurvature_mini_1shot", TINY_IMAGES),
    "matching": ("matching_mini_1shot", TINY_IMAGES),
    "relation": ("relation_mini_1shot", TINY_IMAGES),
    "r2d2": ("r2d2_omniglot_5way_1shot", TINY_IMAGES | {"train_way": 4, "train_query": 1}),
    "feat": ("feat_omniglot_5way_1shot", TINY_IMAGES),
    "frn": ("frn_mini_1shot", TINY_IMAGES | {"image_size": 32}),
    "protomaml": ("protomaml_mini_1shot", TINY_IMAGES | ONE_STEP),
    # With those above, each family on a frozen, a trained and a user's backbone.
    "metabaseline, on a pre-trained backbone that trains": ("metabaseline_mini_1shot", STORED),
    "awgim, frozen": ("awgim_glyphs", TINY_AWGIM | STORED),
    "protonet, on a user's": ("protonet_mini_1shot", USERS),
    "maml, on a user's": ("maml_mini_1shot", USERS | ONE_STEP),
    "centroid, on a user's": ("centroid_mini_1shot", USERS),
}
QUICK = ("awgim", "meta_sgd", "protonet, on a user's")


@dataclass
class Case:
    preset: str
    changes: dict
    root: Path

    def __post_init__(self):
        self.settings = override(PRESETS[self.preset], {**self.changes, "steps": 20, "checkpoint_seconds": 0})
        if "backbone" in self.changes:
            random_backbone().save(self.root / "stored.npz")
            users_model().save(self.root / "users.keras")
            self.settings = replace(self.settings, backbone=str(self.root / self.changes["backbone"]))
        self.inputs = load_inputs(self.settings, resolve_data(self.settings, self.root))
        self.dataset, job = self.inputs.dataset, make_job(self.settings, self.inputs, None)
        run = Run(self.preset, self.settings, self.dataset.provenance(), str(self.root))
        self.trainer = Trainer(run, job, RunFolder(self.root / "unbroken"), self.inputs.attachments())
        self.run, take_step = self.trainer.folder.path, self.trainer.job.step.run

        def keep_what_a_kill_would_leave(episodes):
            if self.trainer.progress.step == 10:
                shutil.copytree(self.run, self.root / "killed")
            return take_step(episodes)

        with mock.patch.object(self.trainer.job.step, "run", keep_what_a_kill_would_leave):
            self.trainer.train()
        self.shape = TaskShape(self.settings.way, self.settings.shot, self.settings.query)
        self.episodes = next(iter(self.trainer.job.episodes.batches(2, 1)))

    def trained_learner(self, **changes):
        return restored_learner(latest(self.run), self.inputs.backbone, **changes)


@pytest.fixture(scope="module", params=grouped_cases(CASES, QUICK, "contract"))
def case(request, tmp_path_factory):
    return Case(*CASES[request.param], tmp_path_factory.mktemp("case"))


def test_every_method_has_a_case():
    assert {PRESETS[preset].method for preset, _ in CASES.values()} == METHODS.keys()


def test_ten_steps_a_kill_and_ten_more_equal_twenty(case, monkeypatch):
    """The same trainer spares a compilation. Any state that the checkpoint missed is still that of step 20."""
    assert latest(case.root / "killed").progress.step == 10
    monkeypatch.setattr(case.trainer, "folder", RunFolder(case.root / "killed"))
    case.trainer.train()
    assert_same_run(case.run, case.root / "killed")


def test_a_nan_in_a_step_stops_the_run_and_spares_its_checkpoint(case, monkeypatch):
    trainer, saved = case.trainer, latest(case.run).path.read_bytes()
    take_step, learner = trainer.job.step.run, trainer.job.learner
    first = (learner.trainable_variables or learner.model.variables)[-1]

    def poisoned(episodes):
        first.assign(first * np.nan)
        return take_step(episodes)

    monkeypatch.setattr(trainer.job.step, "run", poisoned)
    for holder in (trainer, trainer.job):
        monkeypatch.setattr(holder, "settings", replace(case.settings, steps=30))
    with pytest.raises(UserError, match=r"diverged at step 21.* of step 20"):
        trainer.train()
    assert latest(case.run).path.read_bytes() == saved
    latest(case.run).restore("weights", trainer.job.learner.variables)
    latest(case.run).restore("optimizer", trainer.job.step.optimizer.variables)


def test_inductive_logits_are_the_same_alone_or_among_others(case):
    support, labels, query = case.episodes[:3]
    for inductive in (True, False):
        learner = case.trained_learner(inductive=inductive)
        adapted = learner.adapt(support, labels, case.settings.training_shape.way)
        together, alone = learner.predict(adapted, query)[:, 2:3], learner.predict(adapted, query[:, 2:3])
        assert not (inductive and learner.transductive) or case.settings.method == "relation"
        assert (
            np.allclose(alone, together, rtol=0, atol=1e-5 * max(np.ptp(together), np.abs(together).max() / 10))
            != learner.transductive
        )


def test_permuting_the_queries_permutes_the_logits_and_the_probe_finds_what_it_claims(case):
    support, labels, query = case.episodes[:3]
    learner = case.trained_learner()
    adapted = learner.adapt(support, labels, case.settings.training_shape.way)
    order = np.roll(range(query.shape[1]), 1)
    expected = tf.gather(learner.predict(adapted, query), order, axis=1)
    assert_close(learner.predict(adapted, tf.gather(query, order, axis=1)), expected, 1e-4)
    assert case.trainer.job.validator.sees_other_queries() == learner.transductive


def test_evaluation_changes_no_variable_and_random_rows_score_at_chance(case):
    learner, real = case.trainer.job.learner, case.dataset.splits["test"].rows
    noise = np.random.default_rng(0).uniform(0, real.max(), (2000, *real.shape[1:])).astype(real.dtype)
    rows = LabelledSet(noise, tuple(map(str, range(100))), np.full(100, 20), np.arange(2000), "noise")
    before = [variable.numpy().tobytes() for variable in learner.variables.values()]
    evaluator = Evaluator(learner, EpisodeSource([rows], case.shape, 0, "test"), 200)
    if evaluator.batch_size == case.trainer.job.validator.batch_size:
        evaluator.score_batch = case.trainer.job.validator.score_batch  # already compiled
    mean, ci95 = mean_and_ci95(np.fromiter(evaluator, float))
    assert abs(mean - 100 / case.settings.way) < 2 * ci95 + 1e-9  # one label for all has no spread
    assert [variable.numpy().tobytes() for variable in learner.variables.values()] == before


def test_the_grouped_compiled_update_equals_the_whole_batch_run_eagerly(case):
    if case.settings.is_baseline:
        pytest.skip("it descends no gradient")
    plain = case.trained_learner().update(case.episodes)
    latest(case.run).restore("weights", case.trainer.job.learner.variables)
    tuned = tf.function(case.trainer.job.step.mean_update)(case.episodes)
    if case.settings.method == "awgim_plus":  # one scale for its six numbers: two have no effect at 1 shot
        tuned, plain = (update._replace(gradients=tf.stack(update.gradients)) for update in (tuned, plain))
    tolerance = 1e-3 if case.settings.method in ("matching", "feat") else 1e-4  # float32 moves theirs by 2e-4
    for ours, expected in zip(tf.nest.flatten(tuned), tf.nest.flatten(plain), strict=True):
        # A gradient that is zero in exact arithmetic is all rounding.
        np.testing.assert_allclose(ours, expected, rtol=0, atol=max(tolerance * np.abs(expected).max(), 1e-6))


def test_one_trace_and_flat_memory_over_hundreds_of_steps(case):
    def memory_after(steps):
        for episodes in case.trainer.job.episodes.batches(case.settings.batch_size, steps):
            case.trainer.job.step.run(episodes)
        for _ in range(1 + steps // 100):
            list(case.trainer.job.validator)
        gc.collect()
        return psutil.Process().memory_info().rss

    warm = memory_after(20)
    assert memory_after(200) - warm < 15e6
    assert case.trainer.job.step.run.experimental_get_tracing_count() == 1
    assert case.trainer.job.validator.score_batch.experimental_get_tracing_count() == 1


def test_a_run_reloads_to_its_best_validation_score(case):
    result = metashot.evaluate(case.run, split="val", tasks=case.settings.validation_tasks)
    best = latest(case.run).progress.best
    assert (result["accuracy"], result["checkpoint"]["step"]) == (best["accuracy"], best["step"])


def test_another_way_shot_and_query_count_work_or_the_refusal_says_why(case):
    fixed_way = case.trainer.job.learner.fixed_way
    way = case.settings.way if fixed_way else 4
    if is_transductive := case.settings.method == "relation":
        with pytest.raises(UserError, match="no inductive mode"):
            metashot.evaluate(case.run, inductive=True)
    result = metashot.evaluate(case.run, tasks=4, way=way, shot=3, query=1, inductive=not is_transductive)
    assert [result[key] for key in ("way", "shot", "query", "transductive")] == [way, 3, 1, is_transductive]
    assert set(result["per_task"]) <= {round(100 * right / way, 4) for right in range(way + 1)}
    if fixed_way:
        with pytest.raises(UserError, match=r"^way=4: .* one unit for each of the 3 classes"):
            metashot.evaluate(case.run, way=4)


def test_tensorboard_shows_what_the_method_has(case):
    events = EventAccumulator(str(case.run / "tensorboard"))
    events.Reload()
    expected = {"loss/total", "accuracy/query", "accuracy/validation", "loss/validation", "accuracy/baseline"}
    if isinstance(case.trainer.job.learner, GradientLearner):
        expected |= {"accuracy/before_adaptation", "accuracy/after_adaptation"}
        expected |= {"gate"} if case.settings.neck == "gate" else set()
        expected |= {"episode"} if len(case.dataset.row_shape) == 3 else set()
    if case.settings.method == "meta_sgd":
        expected |= {"rates/network.convnet.block1.kernel", "rates/network.classifier.bias"}
    assert expected <= set(events.Tags()["tensors"])


def test_it_is_a_keras_model_that_survives_saving(case):
    model, episodes = metashot.load(latest(case.run).path), case.episodes
    inputs = episodes.support, episodes.support_labels, episodes.query
    logits = model(inputs)
    assert_close(logits, case.trained_learner().logits(episodes, case.settings.training_shape.way), 1e-4)
    model.save(case.root / "model.keras")
    again = keras.models.load_model(case.root / "model.keras")
    assert_close(again([part[1:] for part in inputs]), logits[1:], 1e-5)
    if getattr(case.settings, "dropout", 0):
        assert not np.allclose(again(inputs, training=True), logits)
