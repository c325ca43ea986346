import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.preprocessing import normalize

import metashot
from metashot.data.episodes import Episodes, labels_of
from metashot.methods.catalogue import build_learner
from metashot.presets.method_settings import LeoSettings
from tests.helpers import assert_close, latest, slopes

RANDOM = np.random.default_rng(0)
SUPPORT, QUERY = (tf.constant(RANDOM.normal(size=(2, rows, 7))) for rows in (6, 9))
EPISODES = Episodes(SUPPORT, labels_of(2, 3, 2), QUERY, labels_of(2, 3, 3), tf.constant([[1, 2], [3, 4]], tf.uint32))


def learner_for(**changes):
    learner = build_learner(LeoSettings(way=3, shot=2, latents=4, **changes), (7,))
    learner.model.weight_rates.assign(RANDOM.uniform(0.1, 1, 7))
    learner.model.latent_rates.assign(RANDOM.uniform(0.1, 1, 4))
    return learner


@pytest.mark.usefixtures("float64")
def test_the_meta_gradient_matches_finite_differences():
    """Without the encoder penalty, whose stop-gradient a difference cannot see."""
    learner = learner_for(kl=0.1, l2=0.01, orthogonality=0.3)
    update = tf.function(learner.update, autograph=False)
    for name, slope, difference in slopes(learner, update, EPISODES, RANDOM, 1e-7):
        assert slope == pytest.approx(difference, rel=1e-4), name


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("steps", [0, 5])
@pytest.mark.parametrize(("labels", "balanced"), [([2, 0, 1, 1, 0, 2], True), ([2, 0, 1, 1, 2, 2], False)])
def test_evaluation_equals_the_plain_form(steps, labels, balanced):
    learner, labels = learner_for(latent_steps=steps, weight_steps=steps, balanced=balanced), np.array(labels)
    given = {path.removeprefix("leo/"): variable.numpy() for path, variable in learner.variables.items()}
    x, members = normalize(SUPPORT[0]), np.eye(3)[labels]
    shares, decoder = members / members.sum(0), given["decoder/kernel0"][:, :7]

    def relate(one, other):
        hidden = np.concatenate([one, other]) @ given["relation/kernel0"]
        return np.maximum(np.maximum(hidden, 0) @ given["relation/kernel1"], 0) @ given["relation/kernel2"]

    def slope(weights):
        return shares @ (softmax(x @ (shares.T @ weights).T, 1) - members).T @ x

    encoded = x @ given["encoder/kernel0"]
    codes = (members @ shares.T @ [np.mean([relate(one, other) for other in encoded], 0) for one in encoded])[:, :4]
    for _ in range(steps):
        codes = codes - given["latent_rates"] * (slope(codes @ decoder) @ decoder.T)
    weights = codes @ decoder
    for _ in range(steps):
        weights = weights - given["weight_rates"] * slope(weights)
    ours = learner.predict(learner.adapt(SUPPORT[:1], tf.constant(labels[None]), 3), QUERY[:1])[0]
    assert_close(ours, normalize(QUERY[0]) @ (shares.T @ weights).T, 1e-9)


@pytest.mark.thorough
def test_it_learns(tmp_path):
    settings = {"dataset": "glyphs_features", "validate_every": 2, "validation_tasks": 200, "learning_rate": 0.003}
    run = metashot.train("leo_generator_mini_1shot", workdir=tmp_path, steps=200, settings=settings | {"kl": 0.001})
    first, *_, last = latest(run).progress.validations
    assert last["accuracy"] > first["accuracy"] + 15
