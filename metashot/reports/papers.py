"""The paper's figure for a result, and whether the two may be compared."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.resources import files
from typing import Any

from metashot.configs.presets import PRESETS, papers_backbone
from metashot.configs.settings import RamlSettings


def paper_figures() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "papers.toml").read_text("utf-8"))


def compare_with_paper(result: Mapping[str, Any]) -> dict[str, Any] | None:
    figure = paper_figures().get(result["preset"])
    if figure is None:
        return None
    theirs = replace(PRESETS[result["preset"]], **figure.pop("protocol", {}))
    reasons = list(result["caveats"])
    if theirs.dataset == "omniglot":
        reasons.append("Omniglot is split by Vinyals's lists, as the paper's random split cannot be made again")
    on_features = isinstance(theirs, RamlSettings)
    if on_features and (ours := result["data"]["backbone"]["name"]) != papers_backbone(result["preset"]):
        reasons.append(f"the backbone is {ours}, the paper's {papers_backbone(result['preset'])}")
    for name, value in asdict(theirs).items():
        if name not in (*theirs.bookkeeping, "seed", "steps", "backbone") and result["settings"][name] != value:
            reasons.append(f"trained with {name}={result['settings'][name]}, the paper with {value}")
    if result["steps_trained"] > theirs.steps:
        reasons.append(f"trained for {result['steps_trained']:,} steps, the paper for {theirs.steps:,}")
    protocol = {"split": "test", "way": theirs.way, "shot": theirs.shot, "query": theirs.query}
    protocol["transductive"] = not on_features
    for name, value in protocol.items():
        if result[name] != value:
            reasons.append(f"tested with {name}={result[name]}, the paper with {value}")
    return {**figure, "comparable": not reasons, "reasons": reasons}
