"""Few-shot image classification in TensorFlow 2 and Keras 3. The names in `__all__` are the public API."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if (Path(__file__).parents[1] / "pyproject.toml").exists() and not Path(__file__).with_name("models").is_dir():
    __path__.append(str(Path(__file__).parents[1]))  # a checkout without symlinks: models/ and data/ lie beside it

from metashot.api import benchmark, build, compare, embed, episodes, evaluate, load, prepare, pretrain, train
from metashot.cli.main import main
from metashot.data.datasets.registered import DataSource
from metashot.models.backbones.catalogue import Architecture
from metashot.plugins import register
from metashot.presets.settings import EpisodicSettings, GradientSettings
from metashot.utils.errors import DataError, MetashotError, UserError
from metashot.utils.runtime import grow_gpu_memory, let_keras_load, prefer_onednn, prefer_pips_cuda
from metashot.version import __version__

if TYPE_CHECKING:
    from metashot.classifier.estimator import Classifier
    from metashot.heads.base import Head
    from metashot.methods.aml import AmlLearner
    from metashot.methods.awgim import AwgimLearner
    from metashot.methods.episodic import EpisodicLearner
    from metashot.methods.gradient import GradientLearner
    from metashot.methods.leo import LeoLearner
    from metashot.methods.raml import RamlLearner
    from metashot.models.aml import AmlNetwork
    from metashot.models.awgim import AwgimNetwork
    from metashot.models.leo import LeoNetwork
    from metashot.models.raml import AaoModule

__all__ = [
    "AaoModule",
    "AmlLearner",
    "AmlNetwork",
    "Architecture",
    "AwgimLearner",
    "AwgimNetwork",
    "Classifier",
    "DataError",
    "DataSource",
    "EpisodicLearner",
    "EpisodicSettings",
    "GradientLearner",
    "GradientSettings",
    "Head",
    "LeoLearner",
    "LeoNetwork",
    "MetashotError",
    "RamlLearner",
    "UserError",
    "__version__",
    "benchmark",
    "build",
    "compare",
    "embed",
    "episodes",
    "evaluate",
    "load",
    "main",
    "prepare",
    "pretrain",
    "register",
    "train",
]
# These load TensorFlow, which `--help` must not.
_AT_FIRST_USE = {
    "AaoModule": "metashot.models.raml",
    "AmlLearner": "metashot.methods.aml",
    "AmlNetwork": "metashot.models.aml",
    "AwgimLearner": "metashot.methods.awgim",
    "AwgimNetwork": "metashot.models.awgim",
    "LeoLearner": "metashot.methods.leo",
    "LeoNetwork": "metashot.models.leo",
    "RamlLearner": "metashot.methods.raml",
    "Classifier": "metashot.classifier.estimator",
    "EpisodicLearner": "metashot.methods.episodic",
    "GradientLearner": "metashot.methods.gradient",
    "Head": "metashot.heads.base",
}

prefer_onednn()
grow_gpu_memory()
prefer_pips_cuda()
let_keras_load("metashot.runs.keras_model", "FewShotModel")
let_keras_load("metashot.models.backbones.representations", "BatchNorm", "Conv", "Conv4")
let_keras_load("metashot.models.backbones.hub", "PublicNetwork")
let_keras_load("metashot.models.backbones.readout", "Readout")
let_keras_load("metashot.models.pixels", "AsBytes")


def __getattr__(name: str) -> object:
    if name not in _AT_FIRST_USE:
        raise AttributeError(f"module 'metashot' has no attribute {name!r}")
    return getattr(importlib.import_module(_AT_FIRST_USE[name]), name)
