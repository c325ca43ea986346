"""The settings of the methods that start from stored features."""

from dataclasses import dataclass
from typing import ClassVar

from metashot.configs.limits import (
    one_of,
    within,
)
from metashot.configs.settings import AdamSettings, Settings
from metashot.errors import UserError

SHUFFLES = ("between_classes", "in_class")  # of AWGIM's generated weights, among a task's queries
FEATURE_SETS = ("mini_features", "mini_multiview_features", "tiered_features", "glyphs_features")


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    dataset: str = one_of(*FEATURE_SETS)


@dataclass(frozen=True, kw_only=True)
class AwgimSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "awgim"

    encoding: str = one_of("attention", "support_only", "mlp")
    normalize: bool = True
    hidden: int = within(128, 1, 4096)
    heads: int = within(4, 1, 4096)
    dropout: float = within(0.3, 0, 0.99)
    lambda1: float = within(1.0, 0)  # support cross-entropy
    lambda2: float = within(0.001, 0)  # support reconstruction
    lambda3: float = within(0.001, 0)  # query reconstruction

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise UserError(f"hidden={self.hidden} does not divide among heads={self.heads}. Make it a multiple.")


@dataclass(frozen=True, kw_only=True)
class AwgimPlusSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "awgim_plus"

    steps: int = within(100, 1)
    batch_size: int = within(8, 1, 4096)
    learning_rate: float = within(5e-3, 0)
    validate_every: int = within(20, 1)

    centring: float = within(0.75, 0, 1)  # the share of the training split's mean direction to subtract
    memories: int = within(64, 1, 100_000)  # training classes whose means it keeps, spread evenly if there are more


@dataclass(frozen=True, kw_only=True)
class LeoSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "leo"

    steps: int = within(100_000, 1)
    batch_size: int = within(12, 1, 4096)
    decay_factor: float = within(1.0, 0, 1)
    weight_decay: float = within(0.0, 0, 1)

    latents: int = within(64, 1, 4096)
    latent_steps: int = within(5, 0, 50)
    weight_steps: int = within(5, 0, 50)
    dropout: float = within(0.3, 0, 0.99)
    kl: float = within(0.0, 0)
    encoder_penalty: float = within(0.0, 0)
    l2: float = within(0.0, 0)
    orthogonality: float = within(0.0, 0)


@dataclass(frozen=True, kw_only=True)
class CentroidSettings(FeatureSettings):
    """It learns nothing: one step makes a run that can be scored and compared as any other."""

    method: ClassVar[str] = "centroid"
    is_baseline: ClassVar[bool] = True

    steps: int = within(1, 1)
    batch_size: int = within(1, 1, 4096)


@dataclass(frozen=True, kw_only=True)
class LogisticSettings(CentroidSettings):
    """Each step lowers the penalty by `learning_rate` powers of ten, so the best checkpoint has the best penalty."""

    method: ClassVar[str] = "logistic"

    steps: int = within(8, 1, 100)
    learning_rate: float = within(0.5, 0, 2)
    first_penalty: float = within(100.0, 1e-6)
    validate_every: int = within(1, 1)
    log_every: int = within(1, 1)
