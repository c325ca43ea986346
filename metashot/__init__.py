"""Few-shot image classification in TensorFlow 2 and Keras 3. The names in `__all__` are the public API."""

from metashot.api import embed, evaluate, prepare, pretrain, train
from metashot.data.errors import DataError
from metashot.errors import UserError
from metashot.runtime import prefer_onednn
from metashot.version import __version__

__all__ = ["DataError", "UserError", "__version__", "embed", "evaluate", "prepare", "pretrain", "train"]

prefer_onednn()
