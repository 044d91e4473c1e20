import collections
import os
import threading

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.buffers import TFUniformReplayBuffer
from tfrl.specs import BoundedTensorSpec

PolicyInfo = collections.namedtuple("PolicyInfo", "log_probability predicted_rewards_mean")
INT, FLOAT = tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32)
ACTION = BoundedTensorSpec((), tf.int32, 0, 8)
SPEC = tfrl.Trajectory(INT, tf.TensorSpec((5,), tf.int32), ACTION, PolicyInfo((), ()), INT, FLOAT, FLOAT)


def step(action=3, **changes):
    zero, one = tf.constant([[0]]), tf.constant([[1.0]])
    item = tfrl.Trajectory(zero, tf.constant([[[1, 2, 3, 4, 5]]]), tf.constant([[action]]), (), zero, one, one)
    return item._replace(**changes)


def counting(steps, rows=1, max_length=5, **options):
    """A buffer whose row r was given 100 * r + t at step t."""
    buffer = TFUniformReplayBuffer(INT, rows, max_length, **{"seed": 0} | options)
    buffer.add_batch(100 * np.arange(rows)[:, None] + np.arange(steps))
    return buffer


class ScalarActionTest(tf.test.TestCase):
    def test_takes_a_trajectory_with_batch_and_time_axes(self):
        buffer = TFUniformReplayBuffer(SPEC, batch_size=1, max_length=1)
        buffer.add_batch(step(2))
        buffer.add_batch(step(8, policy_info=PolicyInfo((), ())))
        items = buffer.gather_all()
        self.assertAllEqual(items.action, [[8]])
        self.assertAllEqual(items.observation, [[[1, 2, 3, 4, 5]]])
        self.assertEqual(items.action.dtype, tf.int32)
        self.assertEqual(items.policy_info, PolicyInfo((), ()))
        self.assertIn("holding 1 of at most 1 item:", repr(buffer))

    def test_bad_items_name_the_field_and_store_nothing(self):
        buffer = TFUniformReplayBuffer(SPEC)
        for changes, error, message in [
            ({"observation": np.zeros((1, 1, 4))}, ValueError, r"'observation' .* \(1, 1, 4\).*\(1, T, 5\) for T"),
            ({"observation": np.zeros((2, 5))}, ValueError, r"'observation' has shape \(2, 5\)"),
            ({"reward": np.zeros((1, 3))}, ValueError, r"'reward' has shape \(1, 3\).*'step_type'"),
            ({"action": 9}, ValueError, "'action' is 9.*maximum=8"),
            ({"action": 1.5}, ValueError, "'action' is 1.5.*int32"),
            ({"observation": np.full((1, 5), 2**40)}, ValueError, "'observation'.*int32 can hold"),
            ({"observation": [[1, 2], [3]]}, ValueError, "'observation' has rows of different shapes"),
            ({"reward": "1"}, TypeError, "'reward' must hold float32"),
            ({"reward": None}, TypeError, "'reward' must be an array"),
            ({"policy_info": PolicyInfo(0.5, ())}, ValueError, "'policy_info.log_probability'"),
            ({"policy_info": {"extra": 1}}, ValueError, "'policy_info.extra' is not in the spec"),
        ]:
            with self.assertRaisesRegex(error, message):
                buffer.add_batch(step(**changes))
        with self.assertRaisesRegex(ValueError, "'observation' is missing"):
            buffer.add_batch({"step_type": 0})
        self.assertEqual(buffer.num_frames(), 0)


class SamplingTest(tf.test.TestCase):
    def test_shapes(self):
        buffer = counting(4, rows=2)
        for size, steps, shape in [(None, None, []), (3, None, [3]), (None, 2, [2]), (3, 2, [3, 2])]:
            items, info = buffer.get_next(size, steps)
            self.assertEqual((items.shape, info.ids.shape), (shape, shape))
            self.assertAllClose(info.probabilities, np.full([size] if size else [], 1 / 6 if steps else 1 / 8))
        (first, second), info = buffer.get_next(3, 2, time_stacked=False)
        self.assertAllEqual(first + 1, second)
        self.assertLen(info.ids, 2)

    def test_every_window_of_a_wrapped_ring_is_equally_likely(self):
        windows, counts = np.unique(counting(7, rows=2).get_next(12_000, 3)[0], axis=0, return_counts=True)
        self.assertAllEqual(windows, np.array([2, 3, 4, 102, 103, 104])[:, None] + np.arange(3))
        self.assertAllClose(counts, [2000] * 6, atol=160)  # Four standard deviations.

    def test_one_seed_gives_one_stream(self):
        first, again, other = (counting(5, seed=seed) for seed in (0, 0, 1))
        sample = first.get_next(32)[0]
        self.assertAllEqual(sample, again.get_next(32)[0])
        self.assertNotAllEqual(sample, other.get_next(32)[0])
        self.assertNotAllEqual(sample, first.get_next(32)[0])

    def test_too_little_data(self):
        with self.assertRaisesRegex(ValueError, "is empty"):
            counting(0).get_next()
        with self.assertRaisesRegex(ValueError, "holds 2 of the num_steps=3"):
            counting(2).get_next(num_steps=3)
        with self.assertRaisesRegex(ValueError, "max_length=5"):
            counting(9).as_dataset(num_steps=6)
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "is empty"):
            next(iter(counting(0).as_dataset()))

    def test_a_dataset_sees_later_writes(self):
        buffer = counting(1)
        samples = iter(buffer.as_dataset(4))
        self.assertAllEqual(next(samples)[0], [0] * 4)
        buffer.add_batch(np.full((1, 5), 7))
        self.assertAllEqual(next(samples)[0], [7] * 4)

    def test_a_dataset_gives_lists_as_tuples(self):
        buffer = TFUniformReplayBuffer({"pair": [INT, INT]})
        buffer.add_batch({"pair": [1, 2]})
        for once in (False, True):
            items, _ = next(iter(buffer.as_dataset(single_deterministic_pass=once)))
            self.assertEqual(items, {"pair": (1, 2)})

    def test_single_deterministic_pass(self):
        buffer = counting(6, rows=2)

        def one_pass(**options):
            return [x.numpy().tolist() for x, _ in buffer.as_dataset(single_deterministic_pass=True, **options)]

        self.assertEqual(one_pass(), [1, 2, 3, 4, 5, 101, 102, 103, 104, 105])
        self.assertEqual(one_pass(sample_batch_size=3, num_steps=2), [[[1, 2], [3, 4], [101, 102]], [[103, 104]]])
        buffer.clear()
        self.assertEqual(one_pass(), [])


class GraphTest(tf.test.TestCase):
    def test_in_a_graph_and_under_xla(self):
        for jit_compile in (False, True):
            buffer = TFUniformReplayBuffer(SPEC, max_length=2, seed=0)

            @tf.function(jit_compile=jit_compile)
            def add_and_read(item, buffer=buffer):
                buffer.add_batch(item)
                return buffer.get_next(64)[0].action, buffer.gather_all().action, buffer.num_frames()

            for action, held in [(1, [1]), (2, [1, 2]), (3, [2, 3])]:
                sample, everything, frames = add_and_read(step(action))
                self.assertAllEqual(np.unique(sample), held)
                self.assertAllEqual(everything, [held])
                self.assertEqual(frames, len(held))
            with self.assertRaisesRegex(ValueError, "'observation' has shape"):
                add_and_read(step(observation=tf.zeros([1, 4], tf.int32)))
            tf.function(buffer.clear, jit_compile=jit_compile)()
            self.assertEqual(buffer.num_frames(), 0)

    def test_a_number_of_steps_unknown_while_tracing(self):
        buffer = counting(0)
        add = tf.function(buffer.add_batch, input_signature=[tf.TensorSpec([1, None], tf.int32)])
        add([[1, 2]])
        add([[3, 4, 5, 6]])
        self.assertAllEqual(buffer.gather_all(), [[2, 3, 4, 5, 6]])

    def test_checkpoint_restores_contents_and_random_stream(self):
        buffer, restored = counting(7), counting(0, seed=1)
        path = tf.train.Checkpoint(buffer=buffer).save(os.path.join(self.get_temp_dir(), "buffer"))
        tf.train.Checkpoint(buffer=restored).restore(path).assert_consumed()
        self.assertAllEqual(restored.gather_all(), [[2, 3, 4, 5, 6]])
        self.assertAllEqual(restored.get_next(16)[0], buffer.get_next(16)[0])
        with self.assertRaisesRegex(ValueError, "shape"):  # As many slots, in other rows.
            tf.train.Checkpoint(buffer=counting(0, rows=2, max_length=2)).restore(path)


class StorageTest(tf.test.TestCase):
    def test_a_buffer_larger_than_memory_is_refused(self):
        with self.assertRaisesRegex(ValueError, r"1,000,000,000 items needs 28,224\.0 GB"):
            TFUniformReplayBuffer(tf.TensorSpec((84, 84, 4), tf.uint8), max_length=10**9)

    def test_what_was_stored_is_a_copy(self):
        buffer, item = TFUniformReplayBuffer(tf.TensorSpec([64])), np.ones(64, np.float32)
        buffer.add_batch(item)
        item[:] = 2
        self.assertAllEqual(buffer.gather_all(), np.ones((1, 1, 64)))


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_readers_never_see_half_an_item(jit_compile, wrap):
    spec = {key: tf.TensorSpec([20_000]) for key in "abc"}
    buffer = TFUniformReplayBuffer(spec, max_length=2, seed=0, jit_compile=jit_compile)
    add = wrap(buffer.add_batch)

    def write(numbers):
        for number in numbers:
            add(dict.fromkeys(spec, tf.fill([20_000], float(number))))

    write([0])
    samples = iter(buffer.as_dataset(2, num_parallel_calls=2))
    next(samples)
    writers = [threading.Thread(target=write, args=[range(first, 400, 2)]) for first in (1, 2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert not np.ptp(np.hstack(list(next(samples)[0].values())), axis=1).any()
    assert np.max(buffer.get_next(64)[1].ids) == 399  # No write was lost.
