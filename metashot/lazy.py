"""Modules that load at their first use. A method's file can then be read for its presets without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["batching", "keras", "layers", "noise", "tf"]


class _Lazy:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # tools that look through a module's names must not load it
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from metashot.models import layers, noise
    from metashot.models.ops import batching
else:
    keras, tf = _Lazy("keras"), _Lazy("tensorflow")
    batching, layers, noise = (_Lazy(f"metashot.models.{name}") for name in ("ops.batching", "layers", "noise"))
