"""The settings of the methods that start from stored features."""

from dataclasses import dataclass
from typing import Any

from metashot.configs.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    dataset: str = "mini_features"


# The tasks of AWGIM's tables, by the end of a preset's name.
FEATURE_TASKS: dict[str, dict[str, Any]] = {
    f"{data}_{shot}shot": {"dataset": f"{data}_features", "shot": shot}
    for data in ("mini", "tiered")
    for shot in (1, 5)
}
