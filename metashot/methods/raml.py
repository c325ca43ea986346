"""RAML, of "Representation based and Attention augmented Meta learning" (Qin et al., 2018).

Its claim: a meta-learner does far better if it can use what was learned before. So a representation is pre-trained on
other classes and frozen, and only the AAO module on top of it is meta-trained, just as AML's network is in `aml.py`.
`models/raml.py` has that module.
"""

import keras

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.methods import raml_low_rank
from metashot.methods.aml import AmlLearner
from metashot.methods.base import Update
from metashot.presets.method_settings import RamlSettings


class RamlLearner(AmlLearner):
    """RAML. To change it, subclass this with a `name` of your own, and set `network` to an `AaoModule` of yours."""

    name = "raml"
    settings_class = RamlSettings
    has_low_rank_form = False

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        """Makes α, except for RAML(MAML) of Table 6, which learns no rates."""
        return super().step_weights(weight) if self.settings.learn_rates else []

    def calibrate(self, train: LabelledSet) -> None:
        super().calibrate(train)
        self.choose_form()

    def choose_form(self) -> None:
        self.has_low_rank_form = type(self) is RamlLearner and raml_low_rank.is_exact_for(self)

    def update(self, episodes: Episodes) -> Update:
        if self.has_low_rank_form:
            return raml_low_rank.update(self, episodes)
        return super().update(episodes)
