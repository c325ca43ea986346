"""Named settings. Each states only its differences."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from metashot.configs.feature_settings import (
    AwgimPlusSettings,
    AwgimSettings,
    CentroidSettings,
    LeoSettings,
    LogisticSettings,
)
from metashot.configs.image_settings import (
    MamlSettings,
    MetaSgdSettings,
    PretrainSettings,
    ProtoNetSettings,
    RamlSettings,
    ReptileSettings,
)
from metashot.configs.settings import RunSettings, Settings
from metashot.errors import UserError, did_you_mean

Kind = TypeVar("Kind", bound=RunSettings)

_LEO_TUNED = ("learning_rate", "l2", "orthogonality", "dropout", "kl", "encoder_penalty")
_LEO = {
    ("mini", 1): (2.739071e-4, 3.623413e-10, 0.188103, 0.307651, 0.756143, 5.756821e-6),
    ("mini", 5): (4.102361e-4, 8.540338e-9, 1.523998e-3, 0.300299, 0.466387, 2.661608e-7),
    ("tiered", 1): (8.659053e-4, 4.148858e-10, 5.451078e-3, 0.475126, 2.034189e-3, 8.302962e-5),
    ("tiered", 5): (6.110314e-4, 1.690399e-10, 2.481216e-2, 0.415158, 1.622811, 2.672450e-5),
}
_NO_IM = {"lambda1": 0.0, "lambda2": 0.0, "lambda3": 0.0}
# AWGIM's Table 3
_ABLATIONS: dict[str, dict[str, Any]] = {
    "support_only": {"encoding": "support_only", **_NO_IM},
    "support_im": {"encoding": "support_only", "lambda3": 0.0},
    "mlp_no_im": {"encoding": "mlp", **_NO_IM},
    "mlp": {"encoding": "mlp"},
    "no_im": _NO_IM,
    "no_lambda12": {"lambda1": 0.0, "lambda2": 0.0},
    "no_lambda3": {"lambda3": 0.0},
    "no_lambda1": {"lambda1": 0.0},
    "no_lambda23": {"lambda2": 0.0, "lambda3": 0.0},
}


def _on_features(data: str, shot: int) -> dict[str, Settings]:
    task: dict[str, Any] = {"dataset": f"{data}_features", "shot": shot}
    awgim = AwgimSettings(**task) if shot == 1 else AwgimSettings(**task, batch_size=32, learning_rate=1e-3)
    tuned: dict[str, Any] = dict(zip(_LEO_TUNED, _LEO[data, shot], strict=True))
    leo = LeoSettings(**task, **tuned)
    methods = {
        "awgim": awgim,
        **{f"awgim_{name}": replace(awgim, **changes) for name, changes in _ABLATIONS.items()},
        "awgim_plus": AwgimPlusSettings(**task, memories=64 if data == "mini" else 351),
        "leo": leo,
        "leo_generator": replace(leo, latent_steps=0, weight_steps=0),
        "centroid": CentroidSettings(**task),
        "logistic": LogisticSettings(**task),
    }
    return {f"{name}_{data}_{shot}shot": settings for name, settings in methods.items()}


# AML's Table 1. The stock networks of its Tables 4 and 5 have none of this.
_REGULARISERS: dict[str, Any] = {"dropout": 0.2, "l2": 1e-5}
_AML: dict[str, Any] = {"filters": 64, "neck": "gate", **_REGULARISERS}
_small_aml = MetaSgdSettings(**_AML, inner_rate=0.1, clip_value=0.0)


def _with_and_without_attention(task: str, **stock: Any) -> dict[str, Settings]:
    return {
        f"{method}{suffix}_{task}": replace(settings, neck=neck)
        for method, settings in stock.items()
        for suffix, neck in (("", "none"), ("_attention", "gate"))
    }


def _mini(shot: int) -> dict[str, Settings]:
    task, aml = f"mini_{shot}shot", {**_AML, "shot": shot, "l1": 1e-3}
    raml = RamlSettings(**_REGULARISERS, shot=shot, l1=1e-3)
    return {
        f"aml_{task}": MetaSgdSettings(**aml),
        f"aml_maml_{task}": MamlSettings(**aml),
        f"oml_{task}": replace(MetaSgdSettings(**aml), neck="conv"),
        f"raml_{task}": raml,
        f"raml_maml_{task}": replace(raml, learn_rates=False, inner_steps=5, test_inner_steps=10),
        f"raml_places2_{task}": raml,
        f"protonet_{task}": ProtoNetSettings(shot=shot),
        **_with_and_without_attention(
            task,
            maml=MamlSettings(shot=shot),
            metasgd=MetaSgdSettings(shot=shot),
            reptile=ReptileSettings(shot=shot, test_inner_batch=5 if shot == 1 else 15),
        ),
    }


def _omniglot(way: int, shot: int) -> dict[str, Settings]:
    task = f"omniglot_{way}way_{shot}shot"
    common: dict[str, Any] = {"dataset": "omniglot", "image_size": 28, "way": way, "shot": shot, "clip_value": 0.0}
    common |= {"steps": 40_000, "batch_size": 32 if way == 5 else 16}
    stock = {**common, "filters": 64, "downsample": "stride"}
    rate, steps, test_steps = (0.4, 1, 3) if way == 5 else (0.1, 5, 5)
    return {
        f"aml_{task}": replace(_small_aml, **common),
        f"protonet_{task}": ProtoNetSettings(**common),
        **_with_and_without_attention(
            task,
            maml=MamlSettings(**stock, inner_rate=rate, inner_steps=steps, test_inner_steps=test_steps),
            metasgd=MetaSgdSettings(**stock, inner_rate=0.1),
        ),
    }


PRESETS: dict[str, Settings] = {
    **_on_features("mini", 1),
    **_on_features("mini", 5),
    **_on_features("tiered", 1),
    **_on_features("tiered", 5),
    "awgim_glyphs": AwgimSettings(
        dataset="glyphs_features",
        hidden=64,
        steps=1_000,
        batch_size=16,
        learning_rate=2e-3,
        decay_every=800,
        validate_every=100,
        validation_tasks=600,
    ),
    **_mini(1),
    **_mini(5),
    **_omniglot(5, 1),
    **_omniglot(5, 5),
    **_omniglot(20, 1),
    **_omniglot(20, 5),
    "aml_glyphs": replace(
        _small_aml, dataset="glyphs", image_size=28, steps=500, validate_every=100, validation_tasks=200
    ),
    "aml_folder": MetaSgdSettings(**_AML, dataset="folder", l1=1e-3, query=5, steps=10_000),
    "raml_glyphs": RamlSettings(
        **_REGULARISERS, dataset="glyphs", inner_rate=0.1, steps=1_000, validate_every=250, validation_tasks=200
    ),
    "raml_folder": RamlSettings(**_REGULARISERS, dataset="folder", l1=1e-3, query=5, steps=5_000),
}


def _at_a_cpus_budget(name: str, steps: int, **changes: Any) -> dict[str, Settings]:
    """An Omniglot preset's network, learner and test tasks, on the paper's kind of split, by a shorter way."""
    shorter: dict[str, Any] = {"class_split": "random", "task_pool": 0, "train_query": 3, "batch_size": 4}
    shorter |= {"steps": steps, "anneal_steps": steps, "learning_rate": 3e-3, "validate_every": steps // 8}
    return {f"{name}_cpu": replace(PRESETS[name], **shorter | changes)}


PRESETS |= _at_a_cpus_budget("aml_omniglot_20way_1shot", 8_000, inner_rate=0.03, dropout=0.0, validation_tasks=100)

_conv4 = PretrainSettings(
    architecture="conv4", dataset="mini", steps=6_000, batch_size=64, decay_every=5_000, validate_every=250
)

PRETRAINING_PRESETS: dict[str, PretrainSettings] = {
    "resnet50_imagenet900": PretrainSettings(),
    "resnet50_places2": PretrainSettings(dataset="places2"),
    "wrn28_mini": PretrainSettings(
        architecture="wrn28", filters=160, dataset="mini", steps=30_000, batch_size=128, decay_every=12_000
    ),
    "conv4_mini": _conv4,
    # SimpleShot's recipe, shortened from 90 epochs to 16: so with smaller batches and milder crops.
    "conv4_mini_cpu": replace(
        _conv4,
        **{"optimizer": "sgd", "learning_rate": 0.02, "l2": 2.5e-4, "dropout": 0.0, "crop_area": 0.5},
        **{"batch_size": 32, "steps": 18_000, "anneal_steps": 18_000, "decay_factor": 1.0, "validate_every": 2_000},
    ),
    "conv4_glyphs": replace(
        _conv4, dataset="glyphs", image_size=32, filters=32, flip=False, steps=300, decay_every=250, validate_every=100
    ),
    "conv4_folder": replace(_conv4, dataset="folder"),
}


# A view, which also shows a preset that a user's own script adds.
ALL_PRESETS: Mapping[str, RunSettings] = ChainMap[str, Any](PRETRAINING_PRESETS, PRESETS)


def settings_class(method: str) -> type[RunSettings] | None:
    return next((type(settings) for settings in ALL_PRESETS.values() if settings.method == method), None)


def papers_backbone(preset: str) -> str:
    """The pre-training preset under a RAML preset's figure in the paper."""
    return "resnet50_places2" if "places2" in preset else "resnet50_imagenet900"


def preset(name: str, among: Mapping[str, Kind]) -> Kind:
    if name in among:
        return among[name]
    for presets, script in ((PRESETS, "train.py"), (PRETRAINING_PRESETS, "pretrain_representation.py")):
        if name in presets:
            raise UserError(f"--config: {name} is a preset of another command. Run: python {script} --config={name}")
    raise UserError(f"--config: there is no preset {name!r}.{did_you_mean(name, among)} --list shows them all.")
