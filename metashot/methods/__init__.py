"""The methods that learn. A file holds one's settings, equations and presets, and registers itself."""

import importlib
import pkgutil

from metashot import heads

for _package, _path in ((heads.__name__, heads.__path__), (__name__, __path__)):
    for _module in pkgutil.iter_modules(_path):
        importlib.import_module(f"{_package}.{_module.name}")
