from dataclasses import asdict
from pathlib import Path

import pytest

from metashot.configs.overrides import default_workdir, override
from metashot.configs.presets import PRESETS, PRETRAINING_PRESETS
from metashot.learners.registry import build_learner
from metashot.reports.papers import paper_figures


def learned_settings(name):
    learned = {key: value for key, value in asdict(PRESETS[name]).items() if key not in PRESETS[name].bookkeeping}
    assert learned.pop("precision") == "float32"
    return learned


@pytest.mark.parametrize("dataset", ["mini", "tiered"])
@pytest.mark.parametrize(("shot", "batch_size", "rate"), [(1, 64, 2e-4), (5, 32, 1e-3)])
def test_awgim_presets_are_the_papers(dataset, shot, batch_size, rate):
    name = f"awgim_{dataset}_{shot}shot"
    assert learned_settings(name) == {
        **{"dataset": f"{dataset}_features", "way": 5, "shot": shot, "query": 15, "normalize": True},
        **{
            "train_on_val": False,
            "inductive": False,
            "seed": 0,
            "task_pool": 0,
            "steps": 50_000,
            "batch_size": batch_size,
        },
        **{"learning_rate": rate, "decay_every": 15_000, "decay_factor": 0.2, "weight_decay": 1e-6},
        **{"clip_value": 0.1, "clip_norm": 0.1, "hidden": 128, "heads": 4, "dropout": 0.3},
        **{"lambda1": 1, "lambda2": 0.001, "lambda3": 0.001},
    }
    assert (
        sum(variable.numpy().size for variable in build_learner(PRESETS[name], (640,)).trainable_variables) == 1345024
    )


_IMAGES = {"query": 15, "train_on_val": False, "inductive": False, "seed": 0, "split_seed": 0}
_MINI = {**_IMAGES, "dataset": "mini", "image_size": 84, "way": 5, "filters": 32, "downsample": "pool", "neck": "none"}
_OUTER = {
    **{"learning_rate": 1e-3, "decay_every": 15_000, "decay_factor": 1, "weight_decay": 0, "clip_norm": 0},
    **{"task_pool": 200_000, "first_order": False, "dropout": 0, "l1": 0, "l2": 0},
}
_AML = {"filters": 64, "neck": "gate", "dropout": 0.2, "l2": 1e-5}


def _inner(rate, steps, test_steps):
    return {"inner_rate": rate, "inner_steps": steps, "test_inner_steps": test_steps}


def _aml_paper_rows():
    """Preset: method, settings, and the network's parameter count."""
    stock = {}
    for shot in (1, 5):
        mini = {**_MINI, **_OUTER, "shot": shot, "steps": 60_000, "batch_size": 4, "clip_value": 10}
        meta_sgd, maml, aml = mini | _inner(0.01, 1, 0), mini | _inner(0.01, 5, 10), _AML | {"l1": 1e-3}
        yield f"aml_mini_{shot}shot", "meta_sgd", meta_sgd | aml, 124_741
        yield f"aml_maml_mini_{shot}shot", "maml", maml | aml, 124_741
        yield f"oml_mini_{shot}shot", "meta_sgd", meta_sgd | aml | {"neck": "conv"}, 124_741
        reptile = {
            **{**_MINI, "shot": shot, "steps": 100_000, "anneal_steps": 100_000, "batch_size": 5, "task_pool": 0},
            **{"learning_rate": 1, "train_shot": 15, "inner_batch": 10, "test_inner_batch": {1: 5, 5: 15}[shot]},
        }
        stock["metasgd", f"mini_{shot}shot"] = "meta_sgd", meta_sgd, 32_645
        stock["maml", f"mini_{shot}shot"] = "maml", maml, 32_645
        stock["reptile", f"mini_{shot}shot"] = "reptile", reptile | _inner(1e-3, 8, 50), 32_773
        for way, batch_size, inner in ((5, 32, _inner(0.4, 1, 3)), (20, 16, _inner(0.1, 5, 5))):
            task, head = f"omniglot_{way}way_{shot}shot", 65 * (way - 5)
            omniglot = {
                **{**_IMAGES, **_OUTER, "dataset": "omniglot", "image_size": 28, "way": way, "shot": shot},
                **{"steps": 40_000, "batch_size": batch_size, "clip_value": 0, **_inner(0.1, 1, 0)},
                **{"filters": 64, "downsample": "stride", "neck": "none"},
            }
            yield f"aml_{task}", "meta_sgd", omniglot | _AML | {"downsample": "pool"}, 115_909 + head
            stock["metasgd", task] = "meta_sgd", omniglot, 111_749 + head
            stock["maml", task] = "maml", omniglot | inner, 111_749 + head
    for (prefix, task), (method, settings, parameters) in stock.items():
        gate = settings["filters"] * (settings["filters"] + 1)
        yield f"{prefix}_{task}", method, settings, parameters
        yield f"{prefix}_attention_{task}", method, settings | {"neck": "gate"}, parameters + gate


AML_ROWS = {name: pinned for name, *pinned in _aml_paper_rows()}


@pytest.mark.parametrize("name", AML_ROWS)
def test_aml_presets_are_the_papers(name):
    method, settings, parameters = AML_ROWS[name]
    assert (PRESETS[name].method, learned_settings(name)) == (method, settings)
    shape = (84, 84, 3) if settings["dataset"] == "mini" else (28, 28, 1)
    assert build_learner(PRESETS[name], shape).model.count_params() == parameters


RAML_ROWS = {
    f"raml{variant}_mini_{shot}shot": {"shot": shot, **changes}
    for shot in (1, 5)
    for variant, changes in (("", {}), ("_places2", {}), ("_maml", {"learn_rates": False, **_inner(0.01, 5, 10)}))
}


@pytest.mark.parametrize("name", RAML_ROWS)
def test_raml_presets_are_the_papers(name):
    assert learned_settings(name) == {
        **{**_IMAGES, **_OUTER, **_inner(0.01, 1, 0), "dataset": "mini", "way": 5, "steps": 60_000, "batch_size": 4},
        **{"clip_value": 10, "dropout": 0.2, "l1": 1e-3, "l2": 1e-5, "learn_rates": True},
        **{"backbone": "", "image_size": 0, "feature_scale": "centred", **RAML_ROWS[name]},
    }


@pytest.mark.parametrize("dataset", ["imagenet900", "places2"])
def test_the_resnet50_presets_are_the_papers(dataset):
    paper = {"dataset": dataset, "architecture": "resnet50", "image_size": 84, "batch_size": 256, "learning_rate": 1e-3}
    paper |= {"decay_every": 30_000, "decay_factor": 0.1}
    assert paper.items() <= asdict(PRETRAINING_PRESETS[f"resnet50_{dataset}"]).items()


def test_every_preset_of_a_paper_is_pinned_and_has_its_figure():
    pinned = {*AML_ROWS, *RAML_ROWS, *(f"awgim_{data}_{shot}shot" for data in ("mini", "tiered") for shot in (1, 5))}
    assert (
        PRESETS.keys() - {"awgim_glyphs", "aml_glyphs", "aml_folder", "raml_glyphs", "raml_folder"}
        == pinned
        == paper_figures().keys()
    )


def test_text_becomes_the_settings_type():
    changed = override(PRESETS["awgim_glyphs"], {"steps": "5e4", "inductive": "True", "lambda1": "0", "shot": 2})
    assert repr([changed.steps, changed.inductive, changed.lambda1, changed.shot]) == "[50000, True, 0.0, 2]"


def test_a_sweeps_runs_get_their_own_folders_however_they_are_spelt():
    def workdir(**changes):
        return default_workdir("awgim_glyphs", override(PRESETS["awgim_glyphs"], changes), list(changes))

    assert workdir() == workdir(steps=5) == Path("runs/awgim_glyphs")
    assert workdir(seed=1, dropout="1e-1") == workdir(dropout=0.1, seed="1")
    assert workdir(seed=1, dropout=0.1) == Path("runs/awgim_glyphs-dropout=0.1-seed=1")
