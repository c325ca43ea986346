import shutil
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from metashot.data.labelled import Dataset
from metashot.presets.catalogue import PRETRAINING_PRESETS
from metashot.runs.checkpoint import Run
from metashot.runs.folder import RunFolder
from metashot.training.loop import Trainer
from metashot.training.pretraining import Pretraining
from metashot.utils.errors import DataError
from tests.helpers import assert_same_run, latest, numbered_set

SMALL = {"filters": 2, "image_size": 16, "batch_size": 16, "steps": 30, "validate_every": 15, "validation_tasks": 4}


def tinted(counts):
    """Noisy images whose class is their colour. Like ImageNet's, they have no validation classes."""
    pool, random = numbered_set(counts), np.random.default_rng(0)
    rows = random.integers(180, size=(len(counts), 1, 1, 3))[pool.labels] + random.integers(70, size=(1, 16, 16, 1))
    rows = np.uint8(rows + random.integers(5, size=rows.shape))
    return Dataset("tinted", {"train": replace(pool, rows=rows)}, "made up", lists_classes=True)


@pytest.mark.parametrize("preset", ["resnet50_imagenet900", "wrn28_mini", "conv4_mini_cosine"])
@pytest.mark.thorough
def test_a_narrow_form_of_the_preset_learns_and_resumes_exactly(preset, tmp_path, monkeypatch):
    settings, dataset = replace(PRETRAINING_PRESETS[preset], **SMALL, learning_rate=0.01), tinted([12, 9, 10, 3])
    job = Pretraining(settings, dataset)
    trainer = Trainer(Run(preset, settings, dataset.provenance(), ""), job, RunFolder(tmp_path / "unbroken"), {})

    def keep_what_a_kill_would_leave(batch):
        if trainer.progress.step == 20:
            shutil.copytree(tmp_path / "unbroken", tmp_path / "killed")
        return job.step(batch)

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
