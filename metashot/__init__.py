"""Few-shot image classification in TensorFlow 2 and Keras 3. The names in `__all__` are the public API."""

from pathlib import Path
from typing import TYPE_CHECKING

if (Path(__file__).parents[1] / "pyproject.toml").exists() and not Path(__file__).with_name("models").is_dir():
    __path__.append(str(Path(__file__).parents[1]))  # a checkout without symlinks: models/ and data/ lie beside it

from metashot import methods  # noqa: F401  (it registers them)
from metashot.api import benchmark, compare, embed, episodes, evaluate, load, prepare, pretrain, train
from metashot.cli.main import main
from metashot.configs.settings import EpisodicSettings
from metashot.data.own_source import DataSource
from metashot.heads.base import Head
from metashot.learners.base import EpisodicLearner
from metashot.learners.gradient import GradientLearner, GradientSettings
from metashot.learners.registry import register
from metashot.models.backbones.catalogue import Architecture
from metashot.utils.errors import DataError, UserError
from metashot.utils.runtime import grow_gpu_memory, let_keras_load_our_models, prefer_onednn
from metashot.version import __version__

if TYPE_CHECKING:
    from metashot.classifier.estimator import Classifier

__all__ = [
    "Architecture",
    "Classifier",
    "DataError",
    "DataSource",
    "EpisodicLearner",
    "EpisodicSettings",
    "GradientLearner",
    "GradientSettings",
    "Head",
    "UserError",
    "__version__",
    "benchmark",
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

prefer_onednn()
grow_gpu_memory()
let_keras_load_our_models()


def __getattr__(name: str) -> object:
    if name != "Classifier":
        raise AttributeError(f"module 'metashot' has no attribute {name!r}")
    from metashot.classifier.estimator import Classifier  # it loads TensorFlow, which `--help` must not

    return Classifier
