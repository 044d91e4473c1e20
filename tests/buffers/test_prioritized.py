import numpy as np
import pytest
import tensorflow as tf

from tfrl.buffers import PrioritizedReplayBuffer

SPEC = tf.TensorSpec([], tf.int64)
DRAWS = 20_000


def filled(rows, length, steps, **options):
    """Each item is its own id."""
    buffer = PrioritizedReplayBuffer(SPEC, rows, length, seed=0, **options)
    buffer.add_batch(np.arange(steps * rows).reshape(steps, rows).T)
    return buffer


def assert_draws(buffer, masses, window=None):
    """`masses` maps each id that can be drawn to its mass."""
    items, (ids, probabilities) = tf.nest.map_structure(np.asarray, buffer.get_next(DRAWS, window))
    np.testing.assert_array_equal(items, ids)
    if window:
        np.testing.assert_array_equal(np.diff(ids), buffer.batch_size)
        ids = ids[:, 0]
    total = sum(masses.values())
    np.testing.assert_allclose(probabilities, [masses[id_] / total for id_ in ids], rtol=1e-5)
    expected = np.array(list(masses.values())) / total * DRAWS
    counts = np.bincount(ids, minlength=max(masses) + 1)[list(masses)]
    assert np.all(np.abs(counts - expected) < 5 * np.sqrt(expected) + 1)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "length", "jit_compile"), [(1, 5, False), (3, 100, True)])
def test_behaves_like_a_dict_of_priorities(rows, length, jit_compile):
    """The larger tree has three levels. Both rings wrap."""
    rng, buffer = np.random.default_rng(0), filled(rows, length, 0, priority_exponent=0.5, jit_compile=jit_compile)
    priorities, end = {}, 0
    for count in [length * 3 // 4, length * 3 // 4, length + 2, length * 3 // 4]:
        new = np.arange(end, end := end + count * rows)
        buffer.add_batch(new.reshape(count, rows).T)
        priorities |= dict.fromkeys(new.tolist(), max(priorities.values(), default=1))
        priorities = {id_: value for id_, value in priorities.items() if id_ >= end - rows * length}
        assert_draws(buffer, {id_: value**0.5 for id_, value in priorities.items()})

        ids, values = rng.integers(-1, end, 512), rng.lognormal(-1, 2, 512)  # Some are stale, and some repeated.
        buffer.update_priorities(ids, values)
        priorities |= {id_: max(*values[ids == id_], 1e-4) for id_ in ids.tolist() if id_ in priorities}
        whole = {id_: value**0.5 for id_, value in priorities.items() if id_ + 2 * rows < end}
        assert_draws(buffer, whole, window=3)
        assert_draws(buffer, {id_: value**0.5 for id_, value in priorities.items()})


def test_zero_stale_and_cleared_priorities():
    buffer = filled(1, 4, 6, min_priority=0.01, jit_compile=False)
    buffer.update_priorities([0, 1], 1e9)
    assert_draws(buffer, dict.fromkeys([2, 3, 4, 5], 1))
    buffer.update_priorities([[2, 3], [4, 5]], [[0, 0.25], [0.25, 0.5]])
    assert_draws(buffer, {2: 0.01, 3: 0.25, 4: 0.25, 5: 0.5})
    buffer.clear()
    buffer.update_priorities([5], [7])
    with pytest.raises(ValueError, match="is empty"):
        buffer.get_next()
    buffer.add_batch([[6, 7]])
    assert_draws(buffer, {6: 1, 7: 1})


@pytest.mark.parametrize(
    ("ids", "priorities", "message"),
    [
        ([0, 1], [1, np.nan], r"'priorities' is nan at index \[1\]"),
        ([0, 1], [1, 1e300], "'priorities' is inf"),
        ([0, 1], [1, -2], "holds -2.0. Give errors without a sign"),
        ([0, 1], [[1], [2]], r"shape \(2, 1\), but 'ids' has \(2,\)"),
        ([0, 3], [1, 2], "holds 3, which no item"),
        ([0.5], [1], "'ids' is 0.5"),
    ],
)
def test_a_refused_update_changes_nothing(ids, priorities, message):
    buffer = filled(1, 4, 3, jit_compile=False)
    with pytest.raises(ValueError, match=message):
        buffer.update_priorities(ids, priorities)
    np.testing.assert_allclose(buffer.get_next(50)[1].probabilities, 1 / 3)


def test_in_a_users_xla_function_and_checkpoint(tmp_path):
    buffer, other = (filled(1, 40, 0) for _ in range(2))

    @tf.function(jit_compile=True)
    def step(items):
        buffer.add_batch(items)
        sampled, info = buffer.get_next(64)
        buffer.update_priorities(info.ids, tf.where(sampled == 1, np.nan, tf.cast(sampled + 2, tf.float32)))

    step(tf.constant([[0, 1, 2]], tf.int64))
    tf.train.Checkpoint(buffer=other).restore(tf.train.Checkpoint(buffer=buffer).save(tmp_path / "b")).assert_consumed()
    assert_draws(other, {0: 2, 1: 1, 2: 4})
