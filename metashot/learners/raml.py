"""RAML: the learners of AML, adapting the AAO module on a frozen backbone's features."""

import numpy as np

from metashot.configs.settings import RamlSettings
from metashot.data.labelled import LabelledSet
from metashot.learners.meta_sgd import Maml, MetaSgd
from metashot.models.aao import AaoModule


class RamlMaml(Maml):
    settings: RamlSettings
    jit_compile = True  # there are no convolutions, and XLA fuses the passes over the gate's kernel

    def __init__(self, settings: RamlSettings, row_shape: tuple[int, ...]) -> None:
        module = AaoModule(settings.way, row_shape[0], settings.dropout, name="aao")
        module.build((None, *row_shape))
        super().__init__(settings, module)
        self.transductive = False

    def calibrate(self, train: LabelledSet) -> None:
        """One gradient step on non-negative features favours the classes of large norm; scaling removes that."""
        mean = train.mean_row() if self.settings.feature_scale == "centred" else np.zeros(train.rows.shape[1:])
        self.model.scale.mean.assign(mean)
        if self.settings.feature_scale != "raw":
            norms = sum(np.linalg.norm(rows - mean, axis=1).sum() for rows in train.rows_by_class())
            self.model.scale.norm.assign(norms / len(train.order))


class Raml(RamlMaml, MetaSgd):
    """With a learned rate for each parameter."""


def build_raml(settings: RamlSettings, row_shape: tuple[int, ...]) -> RamlMaml:
    return (Raml if settings.learn_rates else RamlMaml)(settings, row_shape)
