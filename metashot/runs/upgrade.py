"""Turns what earlier releases stored into today's form, at loading. No other code knows their formats.

Each function takes a record as it was read, of any version up to today's, and changes no file.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metashot.models.backbones.catalogue import ARCHITECTURES

Record = dict[str, Any]


def checkpoint(record: Record) -> Record:
    if record["format_version"] > 1:
        return record
    settings = record["settings"]
    if "backbone" in record["data"] and settings.get("backbone") in ARCHITECTURES:
        settings = settings | {"backbone": f"./{settings['backbone']}"}  # a run folder of that name
    return record | {"settings": settings, "has_keras_names": True}


def renamed(stored: Mapping[str, np.ndarray], variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The arrays of a checkpoint that `has_keras_names`, under the names of today's variables.

    Keras makes those names up anew in each process, so where they differ only the order can tell. Such a checkpoint
    also lacks what a learner held outside its model. That was never trained, so it keeps its first values.
    """
    names = [name for name in variables if "held/" not in name]
    if len(names) != len(stored):
        raise ValueError(f"it has {len(stored)} variables, where the model has {len(names)}")
    arrays = dict(stored) if set(names) == stored.keys() else dict(zip(names, stored.values(), strict=True))
    return {name: arrays[name] if name in arrays else variable.numpy() for name, variable in variables.items()}


def keras_config(config: Record) -> Record:
    """A `.keras` file of 0.1 has a learner's variables in one list, and none of its layers."""
    return {"flat": True} | config
