"""Finds a variable that a user's learner computes with, but that would be neither trained nor saved."""

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.base import Learner
from metashot.models.ops import batching
from metashot.utils.errors import UserError, some_of


def check_no_stray_variables(learner: Learner, task: Episodes) -> None:
    """Traces it on a batch of one task, in training and in testing, and looks at what the graph reads."""
    way = learner.settings.training_shape.way

    def work(task: Episodes) -> object:
        with batching.tasks(vectorized=False):
            return learner.logits(task, way), learner.update(task) if learner.descends else ()

    graph = tf.function(work, autograph=False).get_concrete_function(task)
    tracked = {variable.value.ref() for variable in learner.variables.values()}
    # A variable of whole numbers is a generator's state or a counter.
    strays = [one for one in graph.variables if one.dtype.is_floating and one.ref() not in tracked]
    if strays:
        found = some_of(f"{one.name.removesuffix(':0')} {one.shape}" for one in strays)
        raise UserError(
            f"{learner.settings.method} computes with variables that would be neither trained nor saved: {found}. "
            "Make each variable, or the Keras layer that has it, an attribute of the learner in its __init__. It may "
            "lie in a list or a dict, but not in a tf.Module or another object."
        )
