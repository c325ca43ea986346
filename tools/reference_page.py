"""Writes docs/reference.md from the docstrings of the public API."""

import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import metashot

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
_MEMBERS = {
    "AaoModule": ["mask", "attend"],
    "AmlNetwork": ["mask", "attend"],
    "Architecture": ["build"],
    "AwgimLearner": ["loss_terms", "reconstruction_error"],
    "AwgimNetwork": [
        "contextual_path",
        "attentive_path",
        "encode_queries",
        "sample_weights",
        "class_weights",
        "query_logits",
    ],
    "Classifier": [
        *("fit", "predict", "predict_proba", "estimate", "score_samples", "classes_", "assessment_"),
        *("save", "save_onnx", "save_tflite", "save_mediapipe", "load"),
    ],
    "DataSource": ["examples"],
    "EpisodicLearner": ["adapt", "predict", "measure", "add_weight", "calibrate"],
    "GradientLearner": ["adapts", "step_weights", "step", "learned_for"],
    "Head": ["classify", "adapt", "predict", "centre", "calibrate"],
    "LeoLearner": ["loss_terms"],
    "LeoNetwork": ["encode", "decode", "classify", "support_loss", "solve"],
}
_OPENING = """<!-- Written by `python -m tools.reference_page` from the docstrings. -->
# Python reference

These names, `__version__`, and the commands with their flags are the public API, which later releases keep working.
All other modules may change.

No call changes the state of your random generators. Importing `metashot` does not load TensorFlow. It teaches Pillow
to open HEIC files and Keras to load our models, and it sets `TF_ENABLE_ONEDNN_OPTS` and `TF_FORCE_GPU_ALLOW_GROWTH`
unless you have. Where pip has installed CUDA, it adds that folder to `XLA_FLAGS`."""


def _call(name: str, function: Any) -> str:
    if isinstance(function, property):
        return name
    signature, empty = inspect.signature(function), inspect.Parameter.empty
    bare = [one.replace(annotation=empty) for one in signature.parameters.values() if one.name != "self"]
    return f"{name}{signature.replace(parameters=bare, return_annotation=empty)}"


def _section(title: str, body: str) -> str:
    if title == "Example":
        return f"```python\n{body}\n```"
    if title == "Returns":
        return f"It returns {body[0].lower()}{body[1:]}"
    arguments = (" ".join(item.split()).split(": ", 1) for item in re.split(r"\n(?=\S)", body))
    return "\n".join(f"- `{name}`: {meaning}" for name, meaning in arguments)


def _as_markdown(docstring: str) -> str:
    sections = re.compile(r"^(Args|Returns|Example):\n((?:    .*\n?)+)", re.MULTILINE)
    return sections.sub(lambda found: _section(found[1], textwrap.dedent(found[2]).strip()) + "\n", docstring).strip()


def _entry(name: str) -> str:
    thing = getattr(metashot, name)
    is_called = inspect.isfunction(thing) or name == "Classifier"
    parts = [
        f"## {name}",
        *([f"`{_call(f'metashot.{name}', thing)}`"] if is_called else []),
        _as_markdown(inspect.getdoc(thing) or ""),
    ]
    members = {member: getattr(thing, member) for member in _MEMBERS.get(name, ())}
    listed = [f"- `{_call(key, one)}`: {' '.join((inspect.getdoc(one) or '').split())}" for key, one in members.items()]
    return "\n\n".join(filter(None, [*parts, "\n".join(listed)]))


def _with_shared_arguments_once(entries: list[str]) -> list[str]:
    """Moves each argument that several functions describe in the same words to a section of its own."""
    arguments = Counter(line for entry in entries for line in entry.splitlines() if re.match(r"- `\w+`: ", line))
    shared = sorted(line for line, count in arguments.items() if count > 1)
    rest = ["\n".join(line for line in entry.splitlines() if line not in shared) for entry in entries]
    opening = "## Shared arguments\n\nThese mean the same in every function that does not say otherwise."
    return [opening, "\n".join(shared), *(re.sub(r"\n{3,}", "\n\n", entry) for entry in rest)]


def page() -> str:
    names = sorted((name for name in metashot.__all__ if not name.startswith("_")), key=lambda name: name[0].isupper())
    return "\n\n".join([_OPENING, *_with_shared_arguments_once(list(map(_entry, names)))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
