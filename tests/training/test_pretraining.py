import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import metashot
from metashot.data.benchmarks import standard_classes
from metashot.data.catalogue import load_dataset
from metashot.data.labelled import SPLITS, Dataset
from metashot.data.pixels.decoding import Picture, decode
from metashot.data.spec import DataSpec
from metashot.data.supervised import held_out
from metashot.inputs.backbones import open_backbone
from metashot.presets.catalogue import PRETRAINING_PRESETS
from metashot.runs.checkpoint import Run
from metashot.runs.folder import RunFolder
from metashot.training.loop import Trainer
from metashot.training.pretraining import Pretraining
from metashot.training.warm_start import digest_of_classes
from metashot.utils.errors import DataError, UserError
from tests.data.images.samples import png, write, write_classes
from tests.data.images.test_large_sets import OTHERS
from tests.helpers import assert_close, assert_same_run, latest, numbered_set

SMALL = {"filters": 2, "image_size": 16, "batch_size": 16, "steps": 30, "validate_every": 15, "validation_tasks": 4}


def tinted(counts):
    """Noisy images whose class is their colour. Like ImageNet's, they have no validation classes."""
    pool, random = numbered_set(counts), np.random.default_rng(0)
    rows = random.integers(180, size=(len(counts), 1, 1, 3))[pool.labels] + random.integers(70, size=(1, 16, 16, 1))
    rows = np.uint8(rows + random.integers(5, size=rows.shape))
    return Dataset("tinted", {"train": replace(pool, rows=rows)}, "made up", lists_classes=True)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *((name, {}) for name in ("resnet50_imagenet900", "wrn28_mini", "conv4_mini_cosine", "resnet_imagenet900")),
        ("resnet_imagenet900", {"jpeg_quality": 50, "turn_loss": 0.1, "first_crop_size": 32, "first_crop_steps": 18}),
    ],
)
@pytest.mark.thorough
def test_a_narrow_form_of_the_preset_learns_and_resumes_exactly(preset, changes, tmp_path, monkeypatch):
    settings = replace(PRETRAINING_PRESETS[preset], **SMALL, **changes, learning_rate=0.01)
    dataset = tinted([12, 9, 10, 3])
    job = Pretraining(settings, dataset)
    trainer = Trainer(Run(preset, settings, dataset.provenance(), ""), job, RunFolder(tmp_path / "unbroken"), {})

    def keep_what_a_kill_would_leave(batch):
        if trainer.progress.step == 20:
            shutil.copytree(tmp_path / "unbroken", tmp_path / "killed")
        return Pretraining.take_step(job, batch)

    with monkeypatch.context() as patch:
        patch.setattr(job, "take_step", keep_what_a_kill_would_leave)
        trainer.train()
    assert latest(tmp_path / "killed").progress.step == 15
    trainer.folder = RunFolder(tmp_path / "killed")
    trainer.train()
    assert_same_run(tmp_path / "unbroken", tmp_path / "killed")

    events = EventAccumulator(str(tmp_path / "unbroken/tensorboard"))
    events.Reload()
    first, *_, last = (np.frombuffer(e.tensor_proto.tensor_content, np.float32) for e in events.Tensors("loss/total"))
    assert last < 0.8 * first
    assert {"accuracy/held_out_top1", "accuracy/validation", "speed/images_per_second"} <= {*events.Tags()["tensors"]}
    assert job.validation_remark == " (3-way 1-shot, on held-out images of the training classes)"


@pytest.mark.parametrize(("counts", "message"), [([9], "too small"), ([3, 3], "too small"), ([9, 3], "to validate on")])
def test_too_few_images_are_refused(counts, message):
    with pytest.raises(DataError, match=message):
        Pretraining(replace(PRETRAINING_PRESETS["conv4_folder"], **SMALL), tinted(counts))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crop_area": 0.0}, "needs random crops"),
        ({"flip": False}, "needs flip=true"),
        ({"first_crop_size": 48}, "need all of"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        replace(PRETRAINING_PRESETS["resnet_imagenet900"], **changes)


@pytest.mark.usefixtures("eagerly")
def test_the_backbone_gives_the_features_that_validation_scored_on_another_data_set(tmp_path):
    for number, name in enumerate(OTHERS[:3]):
        for count, pixels in enumerate(tinted([8] * 3).split("train").rows[8 * number : 8 * number + 8]):
            write(tmp_path / "data/imagenet/train" / name / f"{count}.png", png(pixels))
    for split in SPLITS:
        write_classes(tmp_path / "data/miniimagenet" / split, standard_classes("miniImageNet", split)[:3], 4)
    shape = {"way": 3, "query": 3}
    changes = {"filters": 2, "crop_size": 32, "validation_tasks": 20, **shape}
    places = {"workdir": tmp_path / "run", "data_dir": tmp_path / "data"}
    run = metashot.pretrain("resnet_imagenet900", **places, steps=2, batch_size=4, settings=changes)
    scored = {"method": "centroid", "dataset": "mini", "data_dir": tmp_path / "data", "tasks": 20, **shape}
    for named in ({"ckpt": run}, *({"backbone": run / part} for part in ("", "checkpoints", "checkpoints/best.npz"))):
        result = metashot.evaluate(**named, **scored, split="val")
        assert result["backbone_training"]["validations"] == latest(run).progress.validations
        assert "chosen_on_scored" in result["caveat_kinds"]
        assert "leak" not in result["caveat_kinds"]
    assert "chosen_on_scored" not in metashot.evaluate(backbone=run, **scored)["caveat_kinds"]

    backbone, train = open_backbone(run), load_dataset(DataSpec("imagenet900", tmp_path / "data")).split("train")
    assert not [name for name in backbone.weights if name.startswith("head")]
    held = np.stack([decode(Picture("", row), backbone.pixels) for row in train.take(train.order[held_out(train)])])
    features = backbone(held)
    assert (held.shape[1:], features.shape[1]) == ((32, 32, 3), 10)
    assert np.abs(features.mean(0)).max() < 1e-3 < features.std()
    assert_close(backbone(held[:, :, ::-1]), features, 1e-4)


def on_photos(tmp_path, name, colours=(3, 2), extra=0, **changes):
    """Pre-trains on a folder with so many train and val classes, and `extra` further images in each train class."""
    for split, count in zip(("train", "val"), colours, strict=True):
        images = tinted([12] * 5).split("train").rows.reshape(5, 12, 16, 16, 3)[3 * (split == "val") :][:count]
        for number, of_class in enumerate(images):
            for place, pixels in enumerate(of_class[: 8 + extra * (split == "train")]):
                write(tmp_path / name / "photos" / split / f"{split}{number}" / f"{place}.png", png(pixels))
    for number in range(2):
        write(tmp_path / name / f"photos/test/test{number}/0.png", png(np.full((16, 16, 3), number, np.uint8)))
    places = {"workdir": tmp_path / name / "run", "data_dir": tmp_path / name / "photos"}
    settings = {"filters": 2, "image_size": 16, "validation_tasks": 2, **changes}
    return metashot.pretrain("conv4_folder", **places, steps=1, batch_size=4, settings=settings)


@pytest.mark.usefixtures("eagerly")
def test_it_goes_on_from_a_run_on_other_images_of_its_classes_and_remembers_them(tmp_path):
    first = on_photos(tmp_path, "first", extra=4)
    second = on_photos(tmp_path, "second", start_from=first, learning_rate=0, seed=1)
    kernel = "weights/conv4/convnet/block1/kernel"
    assert (latest(second).arrays[kernel] == latest(first).arrays[kernel]).all()
    assert [run["images"] for run in latest(second).progress.started_from] == [4]
    assert latest(second).progress.started_from[0]["classes"] == digest_of_classes(latest(second).run)
    assert "4 images after an earlier run's, where" in latest(second).run.shortfall(1)[0].text
    seen = latest(first).run.seen_images
    assert latest(second).run.data["splits"]["train"]["rows"] == 24

    with pytest.raises(UserError, match="may have seen this run's test classes"):
        on_photos(tmp_path, "fewer", colours=(2, 2), start_from=first)
    with pytest.raises(UserError, match="has another network"):
        on_photos(tmp_path, "wider", start_from=first, filters=3)
    shutil.rmtree(first)
    assert open_backbone(metashot.pretrain(workdir=second, steps=2)).history.seen.images == seen


def test_the_turn_loss_learns_which_way_is_up():
    dataset = tinted([12, 12])
    dataset.split("train").rows[:, :4] = 255  # a sky
    changes = SMALL | {"filters": 8, "turn_loss": 1.0, "learning_rate": 0.02}
    steps = Pretraining(replace(PRETRAINING_PRESETS["conv4_mini"], **changes), dataset).steps(0)
    losses = [metrics["loss/turns"] for (metrics,) in steps]
    assert np.mean(losses[-5:]) < 0.5 * np.log(4) < losses[0]


@pytest.mark.usefixtures("eagerly")
def test_crops_grow_at_their_step_on_the_same_weights(monkeypatch):
    growing = SMALL | {"steps": 3, "crop_area": 0.5, "crop_size": 32, "first_crop_size": 16, "first_crop_steps": 2}
    job, sides = Pretraining(replace(PRETRAINING_PRESETS["resnet_imagenet900"], **growing), tinted([12, 12])), []
    stem = job.model.get_layer("stem")
    call = stem.call
    monkeypatch.setattr(stem, "call", lambda x, training: sides.append(x.shape[1]) or call(x, training))
    kernels = [stem.kernel.numpy(), *(stem.kernel.numpy() for _ in job.steps(0))]
    assert sides == [16, 16, 32]
    assert all((before != after).any() for before, after in pairwise(kernels))
    with pytest.raises(UserError, match="averages its last map"):
        Pretraining(replace(PRETRAINING_PRESETS["conv4_mini"], **growing), tinted([12, 12]))
