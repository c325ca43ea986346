from dataclasses import asdict
from pathlib import Path

import pytest

from metashot.evaluation.papers import paper_figures
from metashot.methods.catalogue import build_learner
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from metashot.presets.overrides import default_workdir, override

# Settings that came after these presets, at the values that leave them as they were.
NEUTRAL = {
    "precision": "float32",
    "class_split": "standard",
    "freeze_backbone": None,
    "train_query": 0,
    "path_column": "",
    "label_column": "",
    "start_from": "",
    "flip": False,
    "crop_area": 0,
    "jitter": 0,
    "shift": 0,
}


def learned_settings(name):
    settings = PRESETS[name]
    neutral = NEUTRAL | ({"optimizer": "adam", "anneal_steps": 0} if hasattr(settings, "optimizer") else {})
    if hasattr(settings, "output_deviation"):
        neutral |= {"output_deviation": 0}
    if hasattr(settings, "balanced"):
        neutral |= {"balanced": True}  # the papers' shots are even, so it changes nothing there
    if not settings.source.holds_images:
        neutral |= {"backbone": "", "split_seed": 0, "image_size": 0, "filters": 64}
    elif settings.method == "raml":
        neutral |= {"neck": "gate", "filters": 32, "downsample": "pool"}
    else:
        neutral |= {"backbone": "conv4", "feature_scale": "centred"}
    learned = {key: value for key, value in asdict(settings).items() if key not in settings.bookkeeping}
    assert {key: learned.pop(key) for key in neutral} == neutral
    return learned


def parameters(name, row_shape):
    return build_learner(PRESETS[name], row_shape).model.count_params()


COLUMNS = [(data, shot) for data in ("mini", "tiered") for shot in (1, 5)]
_FEATURES = {"way": 5, "query": 15, "train_on_val": False, "inductive": False, "seed": 0, "task_pool": 0}
_CLIPPED = {"clip_value": 0.1, "clip_norm": 0.1, "decay_every": 15_000}
# By a part of the preset's name: the encoding, the three λ, and the parameter count.
AWGIM_ROWS = {
    "awgim": ("attention", 1, 0.001, 0.001, 1_345_024),
    "awgim_support_only": ("support_only", 0, 0, 0, 770_560),
    "awgim_support_im": ("support_only", 1, 0.001, 0, 770_560),
    "awgim_mlp_no_im": ("mlp", 0, 0, 0, 1_179_648),
    "awgim_mlp": ("mlp", 1, 0.001, 0.001, 1_179_648),
    "awgim_no_im": ("attention", 0, 0, 0, 1_345_024),
    "awgim_no_lambda12": ("attention", 0, 0, 0.001, 1_345_024),
    "awgim_no_lambda3": ("attention", 1, 0.001, 0, 1_345_024),
    "awgim_no_lambda1": ("attention", 0, 0.001, 0.001, 1_345_024),
    "awgim_no_lambda23": ("attention", 1, 0, 0, 1_345_024),
}
LEO_TUNED = {
    "learning_rate": (2.739071e-4, 4.102361e-4, 8.659053e-4, 6.110314e-4),
    "l2": (3.623413e-10, 8.540338e-9, 4.148858e-10, 1.690399e-10),
    "orthogonality": (0.188103, 1.523998e-3, 5.451078e-3, 2.481216e-2),
    "dropout": (0.307651, 0.300299, 0.475126, 0.415158),
    "kl": (0.756143, 0.466387, 2.034189e-3, 1.622811),
    "encoder_penalty": (5.756821e-6, 2.661608e-7, 8.302962e-5, 2.672450e-5),
}


@pytest.mark.parametrize("row", AWGIM_ROWS)
@pytest.mark.parametrize(("data", "shot"), COLUMNS)
def test_awgim_presets_are_the_papers(row, data, shot):
    name, (*varied, count) = f"{row}_{data}_{shot}shot", AWGIM_ROWS[row]
    assert learned_settings(name) == {
        **{**_FEATURES, **_CLIPPED, "dataset": f"{data}_features", "shot": shot, "normalize": True, "steps": 50_000},
        **({"batch_size": 64, "learning_rate": 2e-4} if shot == 1 else {"batch_size": 32, "learning_rate": 1e-3}),
        **{"decay_factor": 0.2, "weight_decay": 1e-6, "hidden": 128, "heads": 4, "dropout": 0.3},
        **dict(zip(("encoding", "lambda1", "lambda2", "lambda3"), varied, strict=True)),
    }
    assert parameters(name, (640,)) == count


@pytest.mark.parametrize(("row", "steps"), [("leo", 5), ("leo_generator", 0)])
@pytest.mark.parametrize(("data", "shot"), COLUMNS)
def test_leo_presets_are_its_authors(row, steps, data, shot):
    name = f"{row}_{data}_{shot}shot"
    assert learned_settings(name) == {
        **{**_FEATURES, **_CLIPPED, "dataset": f"{data}_features", "shot": shot, "steps": 100_000, "batch_size": 12},
        **{"decay_factor": 1, "weight_decay": 0, "latents": 64, "latent_steps": steps, "weight_steps": steps},
        **{setting: values[COLUMNS.index((data, shot))] for setting, values in LEO_TUNED.items()},
    }
    assert parameters(name, (640,)) == 172_736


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
    for (prefix, task), (method, settings, count) in stock.items():
        gate = settings["filters"] * (settings["filters"] + 1)
        yield f"{prefix}_{task}", method, settings, count
        yield f"{prefix}_attention_{task}", method, settings | {"neck": "gate"}, count + gate


AML_ROWS = {name: pinned for name, *pinned in _aml_paper_rows()}


@pytest.mark.parametrize("name", AML_ROWS)
def test_aml_presets_are_the_papers(name):
    method, settings, count = AML_ROWS[name]
    assert (PRESETS[name].method, learned_settings(name)) == (method, settings)
    shape = (84, 84, 3) if settings["dataset"] == "mini" else (28, 28, 1)
    assert parameters(name, shape) == count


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
    assert parameters(name, (2048,)) == 2049 * 2048 + 2049 * 5 + 2049  # gate, output layer, and the feature scale


@pytest.mark.parametrize("dataset", ["imagenet900", "places2"])
def test_the_resnet50_presets_are_the_papers(dataset):
    paper = {"dataset": dataset, "architecture": "resnet50", "image_size": 84, "batch_size": 256, "learning_rate": 1e-3}
    paper |= {"decay_every": 30_000, "decay_factor": 0.1}
    assert paper.items() <= asdict(PRETRAINING_PRESETS[f"resnet50_{dataset}"]).items()


def test_every_preset_of_a_paper_is_pinned_and_has_its_figure():
    on_features = (
        f"{row}_{data}_{shot}shot" for row in (*AWGIM_ROWS, "leo", "leo_generator") for data, shot in COLUMNS
    )
    of_ours = ("glyphs", "folder", "awgim_plus", "centroid", "logistic", "protonet", "_cpu")
    in_papers = [
        name for name in PRESETS if PRESETS[name].method in ("awgim", "leo", "maml", "meta_sgd", "reptile", "raml")
    ]
    faithful = {name for name in in_papers if not any(part in name for part in of_ours)}
    assert faithful == {*AML_ROWS, *RAML_ROWS, *on_features} == {name for name, _ in paper_figures()}


def test_text_becomes_the_settings_type():
    changed = override(PRESETS["awgim_glyphs"], {"steps": "5e4", "inductive": "True", "lambda1": "0", "shot": 2})
    assert repr([changed.steps, changed.inductive, changed.lambda1, changed.shot]) == "[50000, True, 0.0, 2]"


def test_a_sweeps_runs_get_their_own_folders_however_they_are_spelt():
    def workdir(**changes):
        return default_workdir("awgim_glyphs", override(PRESETS["awgim_glyphs"], changes), list(changes))

    assert workdir() == workdir(steps=5) == Path("runs/awgim_glyphs")
    assert workdir(seed=1, dropout="1e-1") == workdir(dropout=0.1, seed="1")
    assert workdir(seed=1, dropout=0.1) == Path("runs/awgim_glyphs-dropout=0.1-seed=1")
