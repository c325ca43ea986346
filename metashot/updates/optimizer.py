"""The outer optimisers."""

from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from metashot.methods.base import Learner
from metashot.presets.settings import AdamSettings, Settings
from metashot.updates import muon

_BETA1, _BETA2, _EPSILON, _MOMENTUM = 0.9, 0.999, 1e-8, 0.9


def _schedule(settings: AdamSettings) -> Callable[[tf.Variable], tf.Tensor]:
    schedules = keras.optimizers.schedules
    stairs = schedules.ExponentialDecay(
        float(settings.learning_rate), settings.decay_every, settings.decay_factor, staircase=True
    )
    if not settings.anneal_steps:
        return stairs
    cosine = schedules.CosineDecay(1.0, settings.anneal_steps)
    return lambda step: stairs(step) * cosine(step)


class Optimizer:
    """Clip, shrink each variable by `weight_decay`, then take a step of Adam, of SGD with momentum, or of Muon.

    The shrinking is tensorflow-addons' kind: the learning rate does not scale it. Keras's AdamW does
    scale it, which makes the paper's 1e-6 five thousand times weaker.

    Muon takes the kernels of convolutions, and leaves the rest to Adam. It shrinks only its own, and ever less as the
    rate falls.
    """

    def __init__(
        self,
        variables: Mapping[str, keras.Variable],
        settings: AdamSettings,
        stacks_tensors: Callable[[keras.Variable], bool] = lambda _: False,
    ) -> None:
        self._trainable = {name: variable for name, variable in variables.items() if variable.trainable}
        self._settings = settings
        self._stacks_tensors = stacks_tensors
        self._schedule = _schedule(settings)
        self.variables = {"step": tf.Variable(0, dtype=tf.int64)}
        for name, variable in self._trainable.items():
            for moment in ("mean", "square") if self._rule(variable) == "adam" else ("mean",):
                self.variables[f"{moment}/{name}"] = tf.Variable(tf.zeros_like(variable))

    def _rule(self, variable: keras.Variable) -> str:
        return "adam" if self._settings.optimizer == "muon" and variable.ndim != 4 else self._settings.optimizer

    def _clip(self, gradient: tf.Tensor, variable: keras.Variable) -> tf.Tensor:
        if limit := self._settings.clip_value:  # tf.clip_by_value takes two passes
            gradient = tf.raw_ops.ClipByValue(t=gradient, clip_value_min=-limit, clip_value_max=limit)
        if limit := self._settings.clip_norm:
            axes = list(range(int(self._stacks_tensors(variable)), variable.ndim))
            gradient = tf.clip_by_norm(gradient, limit, axes)
        return gradient

    def apply(self, gradients: Sequence[tf.Tensor], rate_factor: tf.Tensor | None = None) -> tf.Tensor:
        """Takes one step, and returns the learning rate that it used."""
        rate = self._schedule(self.variables["step"])
        rate = rate if rate_factor is None else rate * rate_factor
        step = tf.cast(self.variables["step"].assign_add(1), tf.float32)
        powers = {"beta1_power": _BETA1**step, "beta2_power": _BETA2**step}
        for gradient, (name, variable) in zip(gradients, self._trainable.items(), strict=True):
            gradient, mean = self._clip(gradient, variable), self.variables[f"mean/{name}"]
            if self._rule(variable) == "muon":
                decay = self._settings.weight_decay * tf.math.divide_no_nan(rate, self._settings.learning_rate)
                variable.assign_sub(decay * variable.value + rate * muon.direction(gradient, mean))
                continue
            if self._settings.weight_decay and self._settings.optimizer != "muon":
                variable.assign_sub(self._settings.weight_decay * variable.value)
            if self._rule(variable) == "sgd":
                variable.assign_sub(rate * mean.assign(_MOMENTUM * mean + gradient))
                continue
            # One fused kernel. XLA would fuse the formula too, but takes as long to compile it as the model.
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle,
                m=mean.handle,
                v=self.variables[f"square/{name}"].handle,
                grad=gradient,
                lr=rate,
                beta1=_BETA1,
                beta2=_BETA2,
                epsilon=_EPSILON,
                **powers,
            )
        return rate


class Sgd:
    def __init__(self, learner: Learner, schedule: Callable[[tf.Variable], tf.Tensor]) -> None:
        self._learner, self._schedule = learner, schedule
        self.variables = {"step": tf.Variable(0, dtype=tf.int64)}

    def apply(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        rate = self._schedule(self.variables["step"])
        self.variables["step"].assign_add(1)
        for gradient, variable in zip(gradients, self._learner.trainable_variables, strict=True):
            variable.assign_sub(rate * gradient)
        return rate


def build_optimizer(learner: Learner, settings: Settings) -> Optimizer | Sgd:
    if isinstance(settings, AdamSettings):
        return Optimizer(learner.variables, settings, learner.stacks_tensors)
    last = getattr(settings, "anneal_steps", 0)  # where a rate that falls linearly reaches zero
    rate = settings.learning_rate
    return Sgd(learner, keras.optimizers.schedules.PolynomialDecay(rate, last or 1, 0 if last else rate))
