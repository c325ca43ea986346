"""Methods, heads, architectures and data sets by name."""

from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from typing import Any, TypeVar

from metashot.configs.overrides import override
from metashot.configs.presets import ALL_PRESETS, PRESETS, SETTINGS_CLASSES
from metashot.configs.settings import Settings
from metashot.data.catalogue import SOURCES
from metashot.data.source import Source
from metashot.heads.base import HEADS, Head
from metashot.learners.base import Learner
from metashot.models.backbones.catalogue import ARCHITECTURES, Architecture
from metashot.utils.errors import UserError

Registered = TypeVar("Registered", bound=Callable[..., Any])

LEARNERS: dict[str, Callable[..., Learner]] = {}


def _check_free(name: str, taken: Mapping[str, object], kind: str) -> None:
    if name in taken:
        raise UserError(
            f"There is already a {kind} named {name!r}, and stored runs may depend on it. Give yours a name of its own."
        )


def _add_method(build: Any, presets: Mapping[str, Settings | Mapping[str, object]]) -> None:
    whole = [settings for settings in presets.values() if isinstance(settings, Settings)]
    kind: Any = type(whole[0]) if whole else getattr(build, "settings_class", None)
    name = vars(build).get("name") or getattr(kind, "method", None)
    if not (name and kind):
        raise UserError(f"{build.__name__} has no name. Give the class one, as in `name = 'my_method'`.")
    if LEARNERS.get(name) is not build or not presets:  # otherwise it only gains presets
        _check_free(name, SETTINGS_CLASSES, "method")
    if getattr(kind, "method", None) != name:
        kind = SETTINGS_CLASSES.get(name) or make_dataclass(
            f"{build.__name__}Settings", [], bases=(kind,), namespace={"method": name}, frozen=True
        )
    made = {}
    for preset, given in (presets or {name: {}}).items():
        _check_free(preset, ALL_PRESETS, "preset")
        made[preset] = kind(**vars(given)) if isinstance(given, Settings) else override(kind(), given)
    LEARNERS[name], SETTINGS_CLASSES[name] = build, kind
    PRESETS.update(made)


def register(build: Registered, **presets: Settings | Mapping[str, object]) -> Registered:
    """Makes a subclass of `Head`, a learner, `Architecture` or `DataSource` known by its `name` to every command.

    It can be used as a decorator. A learner's `presets` are named settings, each a dict of its differences from the
    defaults; with none, it gets one preset of its own name. A name that is taken is refused.
    """
    given: Any = build
    tables: list[tuple[type, dict[str, Any], str]] = [
        (Head, HEADS, "head"),
        (Architecture, ARCHITECTURES, "backbone"),
        (Source, SOURCES, "data set"),
    ]
    for base, table, kind in tables:
        if isinstance(given, type) and issubclass(given, base):
            name = getattr(given, "name", None)
            if not name or presets:
                raise UserError(f"A {kind} needs a name, as in `name = 'mine'` in {given.__name__}, and no presets.")
            _check_free(name, table, kind)
            table[name] = given if base is Head else given()
            return build
    _add_method(build, presets)
    return build
