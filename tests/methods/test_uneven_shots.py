"""A class gains nothing from having more rows than the others, so giving its rows again must change no logit."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from metashot.methods.catalogue import METHODS, build_learner
from metashot.presets.catalogue import SETTINGS_CLASSES
from tests.helpers import assert_close

LABELS = np.int32([0, 0, 1, 1, 2, 2])
ONCE, REPEATED = [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5, 4, 5, 4, 5]
CHANGES = {
    "boil": {"neck": "gate"},  # on fixed features it has nothing else to adapt
    "reptile": {"test_inner_batch": 30, "test_inner_steps": 3},  # each step then has every row equally often
}
# The first two attend over all rows. The third's penalty counts for less beside more rows, but alike for all classes.
SEE_EVERY_ROW = {"awgim", "matching", "logistic"}
HAVE_THE_SETTING = [method for method in METHODS if "balanced" in SETTINGS_CLASSES[method].only_in_testing]


def logits_of(method, rows, **changes):
    settings = replace(SETTINGS_CLASSES[method](way=3, shot=2, backbone="", **CHANGES.get(method, {})), **changes)
    shape = (2, 2, 5) if METHODS[method].__dict__.get("takes_maps") else (5,)
    learner, random = build_learner(settings, shape), np.random.default_rng(0)
    for variable in learner.trainable_variables:
        variable.assign(random.normal(0, 0.3, variable.shape))
    support, query = random.standard_normal((2, 1, 6, *shape), np.float32)
    adapted = learner.adapt(tf.constant(support[:, rows]), tf.constant(LABELS[None, rows]), 3)
    return learner.predict(adapted, tf.constant(query))


@pytest.mark.parametrize("method", sorted(METHODS.keys() - SEE_EVERY_ROW))
def test_repeating_a_classs_rows_changes_no_logit(method):
    assert_close(logits_of(method, REPEATED), logits_of(method, ONCE), 1e-4)


@pytest.mark.parametrize("method", HAVE_THE_SETTING)
def test_unbalanced_it_differs_just_on_uneven_shots(method):
    np.testing.assert_array_equal(logits_of(method, ONCE, balanced=False), logits_of(method, ONCE))
    assert not np.allclose(logits_of(method, REPEATED, balanced=False), logits_of(method, ONCE), rtol=1e-3)
