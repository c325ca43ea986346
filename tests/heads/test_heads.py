import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot import UserError
from metashot.data.labelled import LabelledSet
from metashot.heads import calibration
from metashot.heads.catalogue import HEADS
from metashot.heads.named import NamedHead, with_names
from tests.heads import plain
from tests.helpers import assert_close, write_features

RANDOM = np.random.default_rng(0)
BASE = RANDOM.random((5, 1, 8)) + RANDOM.random((5, 30, 8))
TRAIN = LabelledSet(np.float32(BASE.reshape(-1, 8)), tuple("abcde"), np.full(5, 30), np.arange(150), "base")
ON_FEATURES = {name for name, head in HEADS.items() if not head.trains_backbone}
NAMES = plain.NAMES
SHOTS = {"one": [0, 1, 2], "uneven": [2, 0, 1, 1, 2, 2], "more than features": [0, 1, 2] * 4}
QUERY_CLASSES = [0] * 7 + [1] * 5  # the third has none
# The plain forms differentiate numerically, which takes too long for all the steps.
SHORTER = {"baseline_plus": {"epochs": 8}}
SHORTER |= {name: {"steps": 15, "rate": 3e-3} for name in ("tim", "alpha_tim")}


def two_tasks(labels):
    random = np.random.default_rng(len(labels))
    centres = random.random((2, 3, 8))
    return [centres[:, of] + 0.7 * random.random((2, len(of), 8)) for of in (labels, QUERY_CLASSES)]


def logits_of(name, support, labels, query, compiled=False):
    head = HEADS[name](**SHORTER.get(name, {}))
    head.calibrate(TRAIN)
    if isinstance(head, NamedHead):
        support = with_names(support, np.broadcast_to(NAMES[labels], np.shape(support)))
    labels = tf.constant([labels] * len(support))
    classify = tf.function(
        lambda s, x: head.predict(head.adapt(s, labels, 3), x),
        jit_compile=compiled and head.jit_compile,
        autograph=False,
    )
    return classify(np.float32(support), np.float32(query)).numpy()


@pytest.mark.parametrize("shots", SHOTS)
@pytest.mark.parametrize("name", sorted(ON_FEATURES - {"calibration"}))
def test_a_batch_equals_the_plain_form_of_each_task_alone(name, shots):
    labels = SHOTS[shots]
    support, query = two_tasks(labels)
    for s, x, ours in zip(support, query, logits_of(name, support, labels, query, shots == "uneven"), strict=True):
        expected = getattr(plain, name)(s, np.eye(3)[labels], x, BASE, **SHORTER.get(name, {}))
        centred = [logits - logits.mean(1, keepdims=True) for logits in (ours, expected)]
        assert_close(*centred, 1e-3)


@pytest.mark.parametrize("shots", SHOTS)
def test_calibration_draws_from_the_plain_forms_gaussians_and_fits_its_regression_to_them(shots, monkeypatch):
    fitted, fit = [], calibration.fit_with_intercept
    monkeypatch.setattr(
        calibration,
        "fit_with_intercept",
        lambda rows, *rest, **named: fitted.append((rows, rest[0])) or fit(rows, *rest, **named),
    )
    head, labels = HEADS["calibration"](draws=6000), SHOTS[shots]
    head.calibrate(TRAIN)
    support, query = (np.float32(rows[:1]) for rows in two_tasks(labels))
    ours = head.predict(head.adapt(support, tf.constant([labels]), 3), query)[0].numpy()
    rows, members = (part[0].numpy().astype(float) for part in fitted[0])
    for drawn, (mean, covariance) in zip(
        np.split(rows[len(labels) :], len(labels)), plain.calibrated_gaussians(support[0], BASE), strict=True
    ):
        error = 4 * np.sqrt(2 / len(drawn)) * covariance.max()  # four standard errors
        np.testing.assert_allclose(drawn.mean(0), mean, atol=4 * np.sqrt(covariance.max() / len(drawn)))
        np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=error)
    expected = plain.regression(rows, members, np.sqrt(query[0]))
    assert_close(*(logits - logits.mean(1, keepdims=True) for logits in (ours, expected)), 0.02)


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", sorted(ON_FEATURES))
def test_it_is_transductive_just_if_it_says_so_and_finite_on_negative_features(name):
    head, labels = HEADS[name], SHOTS["uneven"]
    support, query = (rows[:1] - (0 if head.needs_non_negative else 1) for rows in two_tasks(labels))
    together, fewer = (logits_of(name, support, labels, rows) for rows in (query, query[:, :4]))
    assert np.isfinite(together).all()
    assert np.allclose(together[:, :4], fewer, atol=1e-4) != head.transductive
    order = np.random.default_rng(0).permutation(query.shape[1])
    assert_close(logits_of(name, support, labels, query[:, order]), together[:, order], 1e-3)


@pytest.mark.parametrize("name", sorted(ON_FEATURES - {"zero_shot", "tip_adapter"}))
def test_a_class_with_more_shots_does_not_swallow_the_others(name):
    random = np.random.default_rng(0)
    labels, truth = np.repeat(np.arange(3), [1, 4, 20]), np.repeat(np.arange(3), 10)
    centres = random.random((20, 3, 8))
    support, query = (centres[:, of] + random.random((20, len(of), 8)) for of in (labels, truth))
    predicted = logits_of(name, support, labels.tolist(), query).argmax(-1)
    assert np.mean(predicted == 2) < 0.55  # a third of the queries are its own


def test_with_one_shot_whitened_is_the_centroid():
    support, query = two_tasks(SHOTS["one"])
    assert_close(*(logits_of(name, support, SHOTS["one"], query) for name in ("whitened", "centroid")), 1e-5)


def test_a_head_that_cannot_work_on_the_data_says_why(data_dir):
    for name in ("pt_map", "calibration"):
        with pytest.raises(UserError, match="these can be negative"):
            metashot.evaluate(method=name, dataset="mini_features", data_dir=data_dir)
    with pytest.raises(UserError, match="borrows from the training classes"):
        metashot.evaluate(method="calibration", dataset="glyphs_features", split="all")


@pytest.mark.usefixtures("eagerly")
def test_tuning_takes_the_best_on_validation_and_records_it(tmp_path):
    write_features(tmp_path, signal=0.7)
    asked = {"method": "matching", "dataset": "mini_features", "data_dir": tmp_path, "shot": 5, "tasks": 40}
    result = metashot.evaluate(**asked, tune=True)
    tried = {one["settings"]["sharpness"]: one["accuracy"] for one in result["tuning"]["tried"]}
    chosen = result["settings"]["sharpness"]
    assert tried[chosen] == max(tried.values()) > tried[100]
    assert metashot.evaluate(**asked, split="val", settings={"sharpness": chosen})["accuracy"] == tried[chosen]
    assert metashot.evaluate(**asked, settings={"sharpness": chosen})["per_task"] == result["per_task"]
