"""The models that ship in the package."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import metashot
from metashot.data.benchmarks import standard_classes
from metashot.data.labelled import SPLITS
from metashot.data.pixels.decoding import Picture, PixelFormat, decode
from metashot.methods.catalogue import build_learner
from metashot.presets.catalogue import PRESETS
from metashot.runs.folder import SHIPPED, SHIPPED_FOLDER, open_trained, shipped_names
from metashot.runs.restoring import stored_backbone
from metashot.training.warm_start import digest_of_classes, warm_start
from tests.data.images.samples import write_classes
from tests.needs import real_data

REPRESENTATION = "trained://resnet_imagenet900"
STARTING_FROM_ONE = [name for name, settings in PRESETS.items() if settings.start_from.startswith(SHIPPED)]


@pytest.mark.parametrize("name", shipped_names())
def test_no_test_class_was_in_its_training_nor_in_that_of_a_run_that_it_started_from(name):
    trained = open_trained(f"trained://{name}")
    run = trained.checkpoint.run
    tested = run.classes("test") or standard_classes("miniImageNet", "test")
    assert len(tested) in (20, 423)
    assert set(tested).isdisjoint([*run.classes("train"), *run.classes("val")])
    assert bool(trained.progress.started_from) == bool(getattr(run.settings, "start_from", ""))
    for earlier in trained.progress.started_from:
        before, now = earlier["fingerprints"], run.data["splits"]
        assert before["val"] == now["val"]["fingerprint"]
        assert before["train"] == now["train"]["fingerprint"] or earlier["classes"] == digest_of_classes(run)
    if backbone := stored_backbone(trained):
        assert set(tested).isdisjoint(backbone.history.trained_on)


def test_the_representation_saw_900_classes_and_none_of_miniimagenets():
    run = open_trained(REPRESENTATION).checkpoint.run
    of_mini = {name for split in SPLITS for name in standard_classes("miniImageNet", split)}
    assert (len(run.seen.classes), len(of_mini), of_mini.isdisjoint(run.seen.classes)) == (900, 100, True)
    assert run.classes("val") == sorted(standard_classes("miniImageNet", "val"))


@pytest.mark.parametrize("name", ["resnet_mini", "conv4_mini"])
def test_a_backbone_of_the_standard_protocol_saw_the_64_training_classes_and_no_other(name):
    trained = open_trained(f"trained://{name}")
    run = trained.checkpoint.run
    assert sorted(run.seen.classes) == sorted(standard_classes("miniImageNet", "train"))
    for earlier in trained.progress.started_from:
        assert earlier["classes"] == digest_of_classes(run)


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize(("benchmark", "leaks"), [("miniImageNet", []), ("tieredImageNet", ["leak"])])
def test_the_representations_figures_leak_on_tieredimagenet_alone(benchmark, leaks, tmp_path):
    for split in SPLITS:
        write_classes(tmp_path / benchmark / split, standard_classes(benchmark, split)[:5], count=2)
    dataset = benchmark.removesuffix("ImageNet")
    result = metashot.evaluate(
        method="centroid", backbone=REPRESENTATION, dataset=dataset, data_dir=tmp_path, tasks=2, query=1
    )
    assert [kind for kind in result["caveat_kinds"] if "leak" in kind] == leaks


@pytest.mark.parametrize("name", STARTING_FROM_ONE)
def test_a_preset_has_the_network_of_the_model_that_it_starts_from(name):
    settings = PRESETS[name]
    earlier = open_trained(settings.start_from).checkpoint.run
    learner = build_learner(settings, tuple(earlier.data["row_shape"]))
    assert warm_start(replace(earlier, settings=settings), learner)[-1]["preset"] == earlier.preset


def test_a_run_on_a_meta_trained_one_says_so_if_its_copy_of_the_backbone_is_gone(tmp_path):
    trained = open_trained("trained://raml_mini_1shot")
    run = trained.checkpoint.run
    run = replace(run, settings=replace(run.settings, backbone="trained://aml_mini_1shot"))
    moved = replace(trained.checkpoint, run=run, path=tmp_path / "checkpoints/best.npz")
    with pytest.raises(metashot.UserError, match=r"its backbone\.npz is missing"):
        stored_backbone(trained._replace(checkpoint=moved))


def test_a_run_on_earlier_weights_of_a_shipped_backbone_takes_its_own_copy_and_no_other(tmp_path):
    trained = open_trained("trained://raml_mini_1shot")
    today, run = stored_backbone(trained), trained.checkpoint.run
    earlier = replace(today, weights={name: 2 * array for name, array in today.weights.items()})
    run = replace(run, data=run.data | {"backbone": earlier.provenance()})
    stored = trained._replace(checkpoint=replace(trained.checkpoint, run=run, path=tmp_path / "checkpoints/best.npz"))
    with pytest.raises(metashot.UserError, match=r"its backbone\.npz is missing"):
        stored_backbone(stored)
    earlier.save(tmp_path / "backbone.npz")
    assert stored_backbone(stored).digest == earlier.digest != today.digest


def test_they_hold_only_weights_and_are_small():
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) <= 40e6
    for name in shipped_names():
        checkpoint = open_trained(f"trained://{name}").checkpoint
        assert (checkpoint.run.data_dir, len(checkpoint.group("weights"))) == ("", len(checkpoint.arrays))


@pytest.mark.usefixtures("eagerly")
def test_a_model_of_omniglot_tells_glyphs_apart_which_it_has_never_seen():
    result = metashot.evaluate("trained://aml_omniglot_5way_1shot", dataset="glyphs", tasks=6, query=5)
    assert (result["accuracy"] > 70, result["checkpoint"]["selection"]) == (True, "best on validation")


@pytest.mark.thorough
def test_predicting_from_a_tasks_files_gives_the_labels_of_the_inductive_test(tmp_path):
    model, listed = "trained://aml_omniglot_20way_1shot", tmp_path / "listed.csv"
    asked = {"data_dir": real_data("omniglot"), "way": 20, "query": 19}
    metashot.evaluate(model, **asked, tasks=2, inductive=True, predictions=listed)
    rows = [row for row in csv.DictReader(listed.read_text("utf-8-sig").splitlines()) if row["task"] == "0"]
    assert any(row["true"] != row["predicted"] for row in rows)
    task = next(iter(metashot.episodes("omniglot", split="test", **asked, settings={"class_split": "random"})))
    support, queries = [], []
    for label, seen in enumerate(task.support[0].numpy()):
        files = [Path(row["file"]) for row in rows[19 * label : 19 * (label + 1)]]
        (shot,) = set(files[0].parent.iterdir()) - set(files)
        upright = decode(Picture("", shot), PixelFormat(28, 1, True))
        # A task turns each character by some quarters, so its files are turned too.
        turns = next(turns for turns in range(4) if np.array_equal(np.rot90(upright, turns), seen))
        drawings = [Image.open(io.BytesIO(file.read_bytes())).rotate(90 * turns) for file in (shot, *files)]
        support, queries = [*support, drawings[0]], queries + drawings[1:]
    # A gradient learner has other first weights for each label, so the classes are numbered as in the task.
    labels = metashot.Classifier(ckpt=model).fit(support, list(range(20))).predict(queries)
    assert [rows[19 * label]["true"] for label in labels] == [row["predicted"] for row in rows]


@pytest.mark.parametrize("name", shipped_names())
def test_it_knows_the_images_that_it_trained_and_validated_on(name):
    seen = open_trained(f"trained://{name}").seen
    assert seen.images
    assert seen.chosen_images not in (None, seen.images)
