from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from metashot import DataError
from metashot.data.episodes import EpisodeSource
from metashot.data.sampling import TaskSampler
from metashot.data.tasks import TaskShape
from tests.helpers import numbered_set

SHAPE = TaskShape(way=3, shot=2, query=2)
ROWS = numbered_set([4, 9, 5, 6, 7])


def joined(batches):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)


@given(
    shape=st.builds(TaskShape, st.integers(2, 5), st.integers(1, 4), st.integers(1, 4)),
    spare=st.lists(st.integers(0, 6), min_size=5, max_size=8),
    seed=st.integers(0, 2**32 - 1),
)
def test_no_row_or_class_comes_twice_in_a_task(shape, spare, seed):
    rows = numbered_set([shape.shot + shape.query + more for more in spare])
    drawn = rows.rows[TaskSampler([rows], shape, seed, "train")(tf.range(20, dtype=tf.int64)).rows]
    for task in drawn:
        assert len(np.unique(task[..., 0])) == shape.way * (shape.shot + shape.query)
        assert (task[..., 1] == task[:, :1, 1]).all()
        assert len(np.unique(task[..., 1])) == shape.way


def test_support_rows_are_never_queries_and_labels_follow_classes():
    for support, labels, query, query_labels, _ in zip(
        *joined(EpisodeSource([ROWS], SHAPE, 0, "test").batches(50, 2)), strict=True
    ):
        assert not set(support[:, 0]) & set(query[:, 0])
        assert len({*zip(labels, support[:, 1], strict=True), *zip(query_labels, query[:, 1], strict=True)}) == 3


def test_a_task_depends_only_on_seed_split_and_number():
    def tasks(seed, split, *batching):
        return joined(EpisodeSource([ROWS], SHAPE, seed, split).batches(*batching))

    whole = tasks(1, "train", 12, 1)
    for part, regrouped in zip(whole, tasks(1, "train", 3, 4, 2), strict=True):
        np.testing.assert_array_equal(part[6:], regrouped)
    for other in (tasks(2, "train", 12, 1), tasks(1, "val", 12, 1)):
        assert not np.array_equal(other.query, whole.query)
        assert not set(other.key.ravel()) & set(whole.key.ravel())


def test_the_draws_are_pinned():
    """Stored results are paired by task number."""
    sampler = TaskSampler([ROWS], SHAPE, 0, "test")
    for sample in (sampler, tf.function(sampler, jit_compile=True)):
        draw = sample(tf.constant([599], tf.int64))
        assert draw.rows.numpy().tolist() == [[[13, 15, 16, 17], [19, 23, 18, 20], [4, 11, 7, 5]]]
        assert draw.key.numpy().tolist() == [[3797828052, 2321354851]]


def test_draws_are_uniform_at_every_place():
    tasks = 30_000
    drawn = TaskSampler([ROWS], SHAPE, 0, "train")(tf.range(tasks, dtype=tf.int64)).rows.numpy()
    expected = tasks / 5 / np.repeat(ROWS.counts, ROWS.counts)
    for place in drawn.reshape(tasks, -1).T:
        assert np.sum((np.bincount(place) - expected) ** 2 / expected) < 68  # χ² of 30 degrees: p = 1e-4


def test_train_and_val_mix_by_class_count_but_never_within_a_task():
    pools = [numbered_set([5] * 12), numbered_set([6] * 4, first=100)]
    from_val = joined(EpisodeSource(pools, SHAPE, 0, "train").batches(4000, 1)).query[..., 1] >= 100
    assert (from_val == from_val[:, :1]).all()
    assert from_val.mean() == pytest.approx(4 / 16, abs=0.025)


@pytest.mark.parametrize(
    ("shape", "message"),
    [(TaskShape(6, 1, 1), "has 5 classes, too few for way=6"), (TaskShape(2, 1, 4), r"need 5 rows.*class0 \(4\)\.")],
)
def test_impossible_episodes_are_refused_with_the_counts(shape, message):
    with pytest.raises(DataError, match=message):
        EpisodeSource([ROWS], shape, 0, "train")


def test_tasks_cycle_through_their_pool_with_new_keys():
    first, second = EpisodeSource([ROWS], SHAPE, 0, "train", period=5).batches(5, 2).as_numpy_iterator()
    np.testing.assert_array_equal(first.query, second.query)
    assert not set(first.key.ravel()) & set(second.key.ravel())


def test_the_arrays_that_are_scored_equal_the_pipelines_batches(monkeypatch):
    monkeypatch.setattr("metashot.data.episodes._ROWS_DRAWN_AT_ONCE", 60)  # two batches
    pool = numbered_set([6] * 5)
    images = np.random.default_rng(0).integers(256, size=(30, 4, 4, 1), dtype=np.uint8)
    source = EpisodeSource([replace(pool, rows=images, quarter_turns=True)], TaskShape(3, 2, 3), 0, "test")
    for ours, plain in zip(source.arrays(2, 5), source.described_batches(2, 5).as_numpy_iterator(), strict=True):
        for name in set(ours._fields) - {"class_names"}:
            np.testing.assert_array_equal(getattr(ours, name), getattr(plain, name), strict=True)
