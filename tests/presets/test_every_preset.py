"""Each preset, made tiny, takes a step, saves, reloads and is scored."""

from dataclasses import asdict, replace

import pytest

import metashot
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from tests.helpers import TINY, latest, random_backbone

# Those that are quick to run eagerly, and are no quick case of `test_contract.py`.
QUICK = (
    *(f"{method}_mini_1shot" for method in ("leo", "awgim_mlp", "awgim_support_im", "awgim_plus", "logistic")),
    "protonet_mini_1shot",
)
SMALLER = {**TINY, "image_size": 16, "filters": 2, "hidden": 8, "heads": 2, "latents": 4, "tasks_per_group": 1}
FEWER = ("inner_steps", "test_inner_steps", "latent_steps", "weight_steps")


def tiny(settings):
    changes = {name: value for name, value in SMALLER.items() if hasattr(settings, name)}
    changes |= {name: min(getattr(settings, name), 1) for name in FEWER if hasattr(settings, name)}
    changes |= {"train_way": 4} if getattr(settings, "train_way", 0) else {}
    changes |= {"anneal_steps": 0} if getattr(settings, "optimizer", "") and settings.anneal_steps else {}
    changes |= {"train_query": 0, "task_pool": 0} if hasattr(settings, "train_query") else {}
    changes |= {"class_split": "standard", "start_from": ""}
    changes |= {"first_crop_size": 16} if getattr(settings, "first_crop_size", 0) else {}
    changes |= {"validate_on": "", "crop_size": 16} if getattr(settings, "crop_size", 0) else {}
    changes = {name: value for name, value in changes.items() if name not in settings.unused}
    return changes | {"dataset": "glyphs_features" if "features" in settings.dataset else "glyphs"}


def assert_a_step_a_save_and_a_reload_give_the_validations_score(name, tmp_path):
    changes = tiny(PRESETS[name])
    if PRESETS[name].method == "raml" or PRESETS[name].is_pretrained:
        random_backbone().save(tmp_path / "backbone.npz")
        changes["backbone"] = str(tmp_path)
    run = metashot.train(name, workdir=tmp_path / "run", steps=1, settings=changes)
    result = metashot.evaluate(run, split="val", tasks=TINY["validation_tasks"])
    assert (result["checkpoint"]["step"], result["accuracy"]) == (1, latest(run).progress.best["accuracy"])


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", QUICK)
def test_each_architecture(name, tmp_path):
    assert_a_step_a_save_and_a_reload_give_the_validations_score(name, tmp_path)


def distinct(presets):
    """One of each that is still distinct once it is tiny. A number changes the program only by being 0."""
    kinds = {}
    for name, settings in presets.items():
        values = asdict(replace(settings, **tiny(settings)))
        kinds.setdefault(repr([type(settings), *(v if isinstance(v, str) else bool(v) for v in values.values())]), name)
    return list(kinds.values())


@pytest.mark.thorough
@pytest.mark.parametrize("name", distinct(PRESETS))
def test_each_preset_compiled(name, tmp_path):
    assert_a_step_a_save_and_a_reload_give_the_validations_score(name, tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("name", distinct(PRETRAINING_PRESETS))
def test_a_pretraining_step_gives_a_backbone_that_embeds(name, tmp_path):
    run = metashot.pretrain(name, workdir=tmp_path / "run", steps=1, settings=tiny(PRETRAINING_PRESETS[name]))
    assert metashot.embed(run, "glyphs", tmp_path / "features")["backbone"]["revision"] == "step 1"
