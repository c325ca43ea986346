"""Few-shot image classification in TensorFlow 2 and Keras 3. The names in `__all__` are the public API."""

from typing import TYPE_CHECKING

from metashot.api import compare, embed, evaluate, prepare, pretrain, train
from metashot.data.errors import DataError
from metashot.errors import UserError
from metashot.runtime import grow_gpu_memory, prefer_onednn
from metashot.version import __version__

if TYPE_CHECKING:
    from metashot.classifier.estimator import Classifier

__all__ = [
    "Classifier",
    "DataError",
    "UserError",
    "__version__",
    "compare",
    "embed",
    "evaluate",
    "prepare",
    "pretrain",
    "train",
]

prefer_onednn()
grow_gpu_memory()


def __getattr__(name: str) -> object:
    if name != "Classifier":
        raise AttributeError(f"module 'metashot' has no attribute {name!r}")
    from metashot.classifier.estimator import Classifier  # it loads TensorFlow, which `--help` must not

    return Classifier
