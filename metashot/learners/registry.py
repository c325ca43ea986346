"""From settings to a learner."""

from collections.abc import Callable
from typing import Any

import keras

from metashot.configs.image_settings import ConvNetSettings
from metashot.configs.presets import PRESETS
from metashot.configs.settings import Settings
from metashot.learners.awgim import AwgimLearner
from metashot.learners.awgim_plus import AwgimPlusLearner
from metashot.learners.base import Learner
from metashot.learners.baselines import CentroidLearner, LogisticLearner
from metashot.learners.leo import LeoLearner
from metashot.learners.meta_sgd import Maml, MetaSgd
from metashot.learners.protonet import ProtoNet
from metashot.learners.raml import build_raml
from metashot.learners.reptile import Reptile
from metashot.models.aml import AmlNetwork


def _network(settings: ConvNetSettings, row_shape: tuple[int, ...], gain: bool, dropout: float) -> AmlNetwork:
    pool = settings.downsample == "pool"
    network = AmlNetwork(settings.way, settings.filters, pool, gain, settings.neck, dropout, name="network")
    network.build((None, *row_shape))
    return network


LEARNERS: dict[str, Callable[[Any, tuple[int, ...]], Learner]] = {
    "awgim": AwgimLearner,
    "awgim_plus": AwgimPlusLearner,
    "leo": LeoLearner,
    "centroid": CentroidLearner,
    "logistic": LogisticLearner,
    "protonet": ProtoNet,
    "maml": lambda settings, shape: Maml(settings, _network(settings, shape, False, settings.dropout)),
    "meta_sgd": lambda settings, shape: MetaSgd(settings, _network(settings, shape, False, settings.dropout)),
    "reptile": lambda settings, shape: Reptile(settings, _network(settings, shape, gain=True, dropout=0)),
    "raml": build_raml,
}


def register(build: Callable[[Any, tuple[int, ...]], Learner], **presets: Settings) -> None:
    """Adds a method from outside the package, with its presets by name."""
    LEARNERS.update({settings.method: build for settings in presets.values()})
    PRESETS.update(presets)


def build_learner(settings: Settings, row_shape: tuple[int, ...]) -> Learner:
    """A learner whose initial weights depend only on the settings."""
    keras.utils.set_random_seed(settings.seed)
    return LEARNERS[settings.method](settings, row_shape)
