"""Names for a model's variables that are the same in every process.

Keras makes up a name for a layer that has none, such as `dense_7`, so its paths serve only for our own layers.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import keras

SEED_STATE = "seed_generator_state"
_KERAS_INTERNALS = frozenset(vars(keras.Layer()))  # TensorFlow adds some that start with _self_


def is_ours(layer: keras.Layer) -> bool:
    return type(layer).__module__.startswith("metashot.")


def leaves(thing: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields what an attribute holds, also inside lists and dicts, each with its path."""
    if isinstance(thing, Mapping):
        for key, value in thing.items():
            yield from leaves(value, f"{path}.{key}")
    elif isinstance(thing, list | tuple):
        for place, value in enumerate(thing):
            yield from leaves(value, f"{path}.{place}")
    else:
        yield path, thing


def _attributes(layer: keras.Layer) -> dict[str, Any]:
    if isinstance(layer, keras.Sequential | keras.Function):
        return {"layers": [inner for inner in layer.layers if not isinstance(inner, keras.layers.InputLayer)]}
    own = (name for name in vars(layer) if name not in _KERAS_INTERNALS and not name.startswith("_self_"))
    return {name.lstrip("_"): vars(layer)[name] for name in own}


def _find_names(layer: keras.Layer, path: str, names: dict[int, str]) -> None:
    names[id(layer)] = path
    for place, thing in leaves(_attributes(layer), path):
        if id(thing) in names:
            continue
        if isinstance(thing, keras.Layer):
            _find_names(thing, place, names)
        elif isinstance(thing, keras.random.SeedGenerator):
            names[id(thing.state)] = f"{place}.{SEED_STATE}"
        elif isinstance(thing, keras.Variable) and not is_ours(layer):
            names[id(thing)] = place
    for variable in (*layer._trainable_variables, *layer._non_trainable_variables):
        names.setdefault(id(variable), variable.path if is_ours(layer) else f"{path}.{variable.name}")


def numbered(pairs: list[tuple[str, keras.Variable]]) -> dict[str, keras.Variable]:
    """Numbers each repeated name, since Keras lets two variables have the same."""
    seen, named = Counter[str](), {}
    for name, variable in pairs:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = variable
    return named


def named_variables(layer: keras.Layer, attribute: str) -> dict[str, keras.Variable]:
    """Names a layer's variables, in Keras's order.

    Those of our layers go by their Keras path, and others by the attributes that lead to them.
    """
    names: dict[int, str] = {}
    _find_names(layer, attribute, names)
    return numbered(
        [(names.get(id(variable), f"{attribute}.{variable.name}"), variable) for variable in layer.variables]
    )
