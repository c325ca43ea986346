"""A table that is made again equals a fresh one, whatever has changed; and no trained run is lost."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metashot
from metashot.experiments import runner
from metashot.heads.catalogue import HEADS
from metashot.methods.catalogue import METHODS
from tests.data.images.samples import png, write
from tests.helpers import ToyLearner, own_register, random_backbone

pytestmark = pytest.mark.usefixtures("eagerly")
HEAD = """
import tensorflow as tf
import metashot

@metashot.register
class Mine(metashot.Head):
    name = "mine"

    def classify(self, support, members, query):
        return {sign} * tf.matmul(query - self.base_mean, support - self.base_mean, transpose_b=True) @ members
"""


def write_class(folder, seed, count=4):
    random = np.random.default_rng(seed)
    pattern = random.integers(60, size=(4, 4, 3)).repeat(4, 0).repeat(4, 1)
    for number in range(count):
        write(folder / f"{number}.png", png(np.uint8(pattern + random.integers(190, size=pattern.shape))))


class Study:
    """All that one table depends on."""

    def __init__(self):
        self.changes, self.methods = 0, ["mine", "awgim_mini_1shot"]
        self.options = {"tasks": 6, "steps": 1, "settings": {"batch_size": 1, "validation_tasks": 2}}
        for number, split in enumerate(["train"] * 3 + ["val"] * 3 + ["test"] * 3):
            write_class(Path(f"photos/{split}/class{number}"), number)
        self.change_the_backbone()
        self.change_the_plug_in()

    def change_the_backbone(self):
        backbone = random_backbone(channels=3)
        for array in backbone.weights.values():
            array += np.random.default_rng(self.changes).uniform(0, 0.1, array.shape)
        backbone.save(Path("backbone.npz"))

    def change_the_plug_in(self):
        Path("mine.py").write_text(HEAD.format(sign=(-1) ** self.changes * (1 + self.changes)))
        HEADS.pop("mine", None)
        runpy.run_path("mine.py")

    def change_the_train_images(self):
        write_class(Path("photos/train/class0"), 100 + self.changes)

    def change_the_val_images(self):
        write_class(Path("photos/val/class3"), 200 + self.changes)

    def add_a_test_image(self):
        write_class(Path("photos/test/class6"), 6, 5 + self.changes)

    def change_a_setting(self):
        self.options["settings"] = self.options["settings"] | {"learning_rate": 0.1 * self.changes}

    def change_the_steps(self):
        self.options["steps"] += 1

    def change(self, what):
        self.changes += 1
        getattr(self, what)()

    def table(self, workdir="table", datasets=("photos",), shots=(1,)):
        chosen = {"datasets": datasets, "backbones": ["backbone.npz"], "shots": shots, "way": 3, "query": 2}
        return metashot.benchmark(self.methods, workdir=workdir, **chosen, **self.options)


CHANGES = [name for name in vars(Study) if name.startswith(("change_", "add_"))]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metashot.experiments.leaderboard.Leaderboard.as_png", lambda _: b"")
    with own_register():
        METHODS["awgim"] = ToyLearner
        yield Study()


def assert_a_rerun_is_fresh(study, what):
    runs = set(Path("table").glob("runs/*"))
    study.change(what)
    shutil.rmtree("fresh", ignore_errors=True)
    again = study.table()
    for cell in again:  # all that tells a run which is used again from a new one
        cell["caveats"] = [text for text in cell["caveats"] if not text.startswith("the test split has changed")]
    assert (again, len(again)) == (study.table("fresh"), 2)
    assert runs <= set(Path("table").glob("runs/*"))


def test_after_any_one_change_a_rerun_equals_a_fresh_run(study):
    study.table()

    @settings(max_examples=2)
    @given(st.sampled_from(CHANGES))
    def after(what):
        assert_a_rerun_is_fresh(study, what)

    after()


@pytest.mark.thorough
@pytest.mark.parametrize("what", CHANGES)
def test_after_each_change_a_rerun_equals_a_fresh_run(study, what):
    study.table()
    assert_a_rerun_is_fresh(study, what)


def test_only_what_has_changed_is_done_again_and_the_cause_is_named(study, monkeypatch, capsys):
    first, done = study.table(), []
    for name in ("train", "evaluate"):
        work = getattr(runner, name)
        monkeypatch.setattr(runner, name, lambda job, name=name, work=work: done.append(name) or work(job))
    assert (study.table(), done) == (first, [])
    study.change("change_the_plug_in")
    assert (study.table()[0]["accuracy"] != first[0]["accuracy"], done) == (True, ["evaluate"])
    study.change("add_a_test_image")
    assert (len(study.table()), done) == (2, ["evaluate"] * 3)
    study.change("change_the_backbone")
    study.table()
    assert "was trained on another backbone" in capsys.readouterr().err


def test_no_seeds_are_invented(study):
    shutil.copytree("photos", "other/photos")
    write_class(Path("other/photos/test/class6"), 99)
    study.methods = ["awgim_mini_1shot", "awgim_mini_5shot"]
    cells = study.table(datasets=["photos", "other/photos", "./photos"], shots=[1, 1])
    assert [(cell["column"], cell["seeds"]) for cell in cells] == [("photos/, 1-shot", 1), ("other/photos/, 1-shot", 1)]
