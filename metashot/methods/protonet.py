"""Prototypical Networks (Snell et al., 2017): the squared distance to each class's mean, in a learned space."""

from __future__ import annotations

from metashot.configs.presets import MINI_TASKS, OMNIGLOT_TASKS
from metashot.heads.base import closeness, members_of
from metashot.lazy import layers, tf
from metashot.learners.base import EpisodicLearner
from metashot.learners.registry import register


class ProtoNet(EpisodicLearner):
    name = "protonet"

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return layers.class_means(support, members_of(labels, way, support))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return closeness(query, adapted)


_ON_AMLS_TASKS = {f"protonet_{column}": task for column, task in (MINI_TASKS | OMNIGLOT_TASKS).items()}
# Its own paper's recipe, on Vinyals's split, for 4,000 episodes: the rate halves twice as often.
_ITS_OWN = {"train_way": 60, "train_query": 5, "batch_size": 1, "steps": 4_000, "decay_every": 1_000}
_ITS_OWN |= {"validate_every": 500, "validation_tasks": 100}

register(
    ProtoNet,
    **_ON_AMLS_TASKS,
    **{f"{name}_cpu": task | _ITS_OWN for name, task in _ON_AMLS_TASKS.items() if name.endswith("way_1shot")},
)
