"""Finds the classes of a package, so that adding one takes only its own file."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def named_classes(package: ModuleType, base: type) -> Iterator[Any]:
    """Yields each subclass of `base` in the package's modules that states its own `name`."""
    for listed in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{listed.name}")
        for thing in list(vars(module).values()):
            is_defined_here = isinstance(thing, type) and thing.__module__ == module.__name__
            if is_defined_here and issubclass(thing, base) and "name" in vars(thing):
                yield thing
