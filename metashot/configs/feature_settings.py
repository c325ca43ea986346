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
# Minutes of one core, on the backbone that ships.
ON_A_CPU: dict[str, Any] = {
    **{"dataset": "mini", "backbone": "trained://conv4_mini", "train_query": 3, "batch_size": 16},
    **{"steps": 600, "anneal_steps": 600, "learning_rate": 1e-3, "validate_every": 100, "validation_tasks": 600},
}
