from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.episodes import Episodes
from metashot.heads import fine_tuning
from metashot.heads.catalogue import HEADS
from metashot.heads.fine_tuning import Tuner
from metashot.models.augmentation import Augmentation
from tests.classifier.photos import write_photos
from tests.helpers import assert_close, random_backbone, tiny_dinov2

pytestmark = pytest.mark.usefixtures("eagerly")
LABELS = [0, 1, 2, 2, 1]
WEIGHTS = np.float32([5 / 3, 5 / 6, 5 / 6, 5 / 6, 5 / 6])  # each class has a third of their sum
RATE, STEPS = 0.003, 2


def task(seed):
    support, query = (
        np.random.default_rng([seed, n]).integers(256, size=(1, n, 16, 16, 3), dtype=np.uint8) for n in (5, 7)
    )
    return Episodes(
        support, np.int32([LABELS]), query, np.zeros((1, 7), np.int32), np.zeros((1, 2), np.uint32)
    ).as_tensors()


def head_of(name, backbone):
    head = HEADS[name](rate=RATE, steps=STEPS)
    head.tuner = Tuner(backbone.build())
    return head


def descend(optimizer, loss_of, variables):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(loss_of())
    optimizer.apply(tape.gradient(loss, variables), variables)


def unit(rows):
    return tf.math.l2_normalize(rows, -1)


def plain_finetune(network, support, members, query):
    def logits(images):
        prototypes = tf.transpose(members / tf.reduce_sum(members, 0)) @ network(support)
        return 10 * unit(network(images)) @ tf.transpose(unit(prototypes))

    optimizer = keras.optimizers.Adam(RATE, epsilon=1e-8)
    for step in range(STEPS):
        copies = Augmentation(shift=2, jitter=0.4)(support[None], tf.constant([[step, 0]], tf.uint32))[0]
        descend(
            optimizer,
            lambda c=copies: WEIGHTS * tf.nn.softmax_cross_entropy_with_logits(members, logits(c)),
            network.trainable_variables,
        )
    return logits(query)


def plain_transductive_finetune(network, support, members, query):
    layer = keras.layers.Dense(3)
    means = tf.transpose(members / tf.reduce_sum(members, 0)) @ network(support)
    layer.build(means.shape)
    layer.kernel.assign(tf.transpose(unit(means)))

    def logits(images):
        return layer(unit(network(images)))

    optimizer = keras.optimizers.Adam(RATE, epsilon=1e-8)
    variables = network.trainable_variables + layer.trainable_variables
    for _ in range(STEPS):
        descend(
            optimizer, lambda: WEIGHTS * tf.nn.softmax_cross_entropy_with_logits(members, logits(support)), variables
        )
        descend(
            optimizer,
            lambda: -tf.reduce_sum(tf.nn.softmax(logits(query)) * tf.nn.log_softmax(logits(query)), 1),
            variables,
        )
    return logits(query)


@pytest.mark.parametrize("make", [lambda: random_backbone(channels=3), tiny_dinov2], ids=["conv4", "transformer"])
@pytest.mark.parametrize(
    ("name", "plain"), [("finetune", plain_finetune), ("transductive_finetune", plain_transductive_finetune)]
)
def test_in_chunks_and_after_another_task_it_equals_the_plain_form(name, plain, make, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_PIXELS_A_CHUNK", 3 * 16 * 16)
    monkeypatch.setattr(fine_tuning, "_ROWS_APART", 3)
    backbone = make()
    head = head_of(name, backbone)
    first = head.logits(task(0), 3)
    head.logits(task(1), 3)
    np.testing.assert_array_equal(head.logits(task(0), 3), first)
    expected = plain(backbone.build(), task(0).support[0], tf.one_hot(LABELS, 3), task(0).query[0])
    assert_close(first[0], expected, 2e-3)
    head.rate = 0.0
    assert np.abs(head.logits(task(0), 3) - first).max() > 20 * np.abs(first[0] - expected).max()


@pytest.mark.parametrize("name", ["finetune", "transductive_finetune"])
def test_it_is_transductive_just_if_it_says_so(name):
    head = head_of(name, random_backbone(channels=3))
    together, fewer = (head.logits(task(0)._replace(query=task(0).query[:, :n]), 3)[:, :3] for n in (7, 3))
    assert np.allclose(together, fewer, atol=1e-5) != head.transductive


def test_it_says_its_time_takes_its_rate_from_validation_and_stands_beside_the_frozen_centroid(
    tmp_path, monkeypatch, capsys, refused
):
    monkeypatch.chdir(tmp_path)
    random_backbone(channels=3).save(Path("backbone.npz"))
    for part, first in (("train", 0), ("test", 10)):
        write_photos(Path("photos", part), dict.fromkeys("abc", 3), first)
    asked = {"dataset": "photos", "backbone": "backbone.npz", "all_way": True, "tasks": 2}
    result = metashot.evaluate(method="finetune", settings={"steps": 1}, **asked)
    assert "Fine-tuning on 2 tasks will take about" in "".join(capsys.readouterr())
    assert [one["settings"]["rate"] for one in result["tuning"]["tried"]] == [0, 1e-5, 1e-4, 1e-3]
    assert result["settings"]["rate"] == result["tuning"]["chosen"]["rate"]
    assert result["baseline"]["per_task"] == metashot.evaluate(method="centroid", **asked)["per_task"]
    assert metashot.evaluate(method="finetune", settings={"steps": 1, "rate": 1e-3}, **asked)["tuning"] is None

    command = ["evaluate", "--method=finetune", "--dataset=photos/train", "--split=all", "--way=3", "--query=1"]
    assert "--set=rate=1e-4" in refused(*command, "--backbone=backbone.npz")
    assert "Give images, and a --backbone" in refused(*command)
    assert "for `evaluate` only" in refused("predict", "--support=photos/train", "--method=finetune")
