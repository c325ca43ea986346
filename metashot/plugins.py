"""Adds a user's head, method, architecture or data set to those that are known by name."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from metashot.data.catalogue import SOURCES
from metashot.data.source import Source
from metashot.models.backbones.catalogue import ARCHITECTURES, Architecture
from metashot.presets.catalogue import (
    ALL_PRESETS,
    PRESETS,
    ROLES,
    SETTINGS_CLASSES,
    Role,
    inherited_settings,
    role_of,
    settings_class_for,
)
from metashot.presets.overrides import override
from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.reuse import users_code

Registered = TypeVar("Registered", bound=type)


def _check_free(name: str, taken: Mapping[str, object], kind: str) -> None:
    if name in taken:
        raise UserError(
            f"There is already a {kind} named {name!r}, and stored runs may depend on it. Give yours a name of its own."
        )


def _add(given: type, entry: object, table: dict[str, Any], kind: str, presets: Mapping[str, object]) -> None:
    name = getattr(given, "name", None)
    if not name or presets:
        raise UserError(f"A {kind} needs a name, as in `name = 'mine'` in {given.__name__}, and no presets.")
    _check_free(name, table, kind)
    table[name] = entry


def _defaults(kind: Any, base: object) -> Any:
    """Makes a method's settings, with the values of any `base` preset that it also has."""
    if base is None:
        return kind()
    if base not in PRESETS:
        raise UserError(f"base: there is no preset {base!r}.{did_you_mean(str(base), PRESETS)}")
    return kind(**inherited_settings(PRESETS[str(base)], kind))


def _add_method(learner: Any, presets: Mapping[str, Mapping[str, object]]) -> None:
    from metashot.methods.catalogue import METHODS

    name = (
        vars(learner).get("name") or getattr(learner.settings_class, "method", None) or getattr(learner, "name", None)
    )
    if not name:
        raise UserError(f"{learner.__name__} has no name. Give the class one, as in `name = 'my_method'`.")
    if METHODS.get(name) is not learner or not presets:  # otherwise it only gains presets
        _check_free(name, SETTINGS_CLASSES, "method")
    kind: Any = SETTINGS_CLASSES.get(name) or settings_class_for(name, learner.settings_class)
    made = {}
    roles = {}
    for preset, differences in (presets or {name: {}}).items():
        _check_free(preset, ALL_PRESETS, "preset")
        if not isinstance(differences, Mapping):
            raise UserError(f"Give the preset {preset} as a dict of its differences from the method's defaults.")
        changes = dict(differences)
        base = changes.pop("base", None)
        made[preset] = override(_defaults(kind, base), changes)
        # A dict has only settings, so here the name says which presets are siblings.
        roles[preset] = Role(re.sub(r"_\d+shot", "", preset), role_of(str(base)).full_budget if base else preset)
    METHODS[name] = learner
    SETTINGS_CLASSES[name] = kind
    PRESETS.update(made)
    ROLES.update(roles)


def register(build: Registered, **presets: Mapping[str, object]) -> Registered:
    """Makes a head, a learner, an architecture or a data set known by its `name` to every command.

    Args:
        build: A subclass of `Head`, `EpisodicLearner`, `GradientLearner`, `Architecture` or `DataSource`. A name
            that is taken is refused.
        **presets: A learner's presets, each a dict of its differences from the defaults, or from the preset that it
            names as `base`. With none, it gets one preset of its own name. Two whose names differ only as `_1shot` and
            `_5shot` are siblings in a table.

    Returns:
        The class, so that it can be used as a decorator.

    Example:
        metashot.register(Projected, projected_glyphs={"dataset": "glyphs", "steps": 100})
    """
    if not isinstance(build, type):
        raise UserError(f"register takes a class, and was given {build!r}.")
    if issubclass(build, Architecture):
        _add(build, build(), ARCHITECTURES, "backbone", presets)
    elif issubclass(build, Source):
        _add(build, build(), SOURCES, "data set", presets)
    else:
        from metashot.heads.catalogue import HEADS, Head  # their base classes have loaded TensorFlow already

        if issubclass(build, Head):
            _add(build, build, HEADS, "head", presets)
        else:
            _add_method(build, presets)
    users_code([build])  # now, while its file is still what was loaded
    return build
