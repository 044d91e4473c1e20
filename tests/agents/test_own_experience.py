"""`agent.train`, on batches from a user's own buffer."""

import types

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import UNIT, same, small_sac, transitions, values
from tfrl.agents import Agent, Wiring
from tfrl.learners import Objective

FIRST, MID, LAST = tfrl.StepType.FIRST, tfrl.StepType.MID, tfrl.StepType.LAST


class Echo(Agent):
    """Reports weighted means of the batch that its objective is given."""

    def __init__(self, **options):
        super().__init__(UNIT, UNIT, gamma=0.5, hidden_sizes=(), buffer_size=10, **options)

    def build(self):
        self.network = self.make_network(1)

        def loss(batch, seed):
            fields = {name: x for name, x in batch._asdict().items() if tf.is_tensor(x)}
            columns = {name: tf.reshape(tf.cast(x, tf.float32), [-1]) for name, x in fields.items()}
            means = {name: tf.reduce_mean(batch.weight * x) for name, x in columns.items() if name != "weight"}
            return tf.reduce_mean(self.network(batch.observation)), means

        objectives = [Objective("echo", loss, [self.network])]
        return Wiring(network=self.network, policy=None, collect_policy=None, objectives=objectives)


def trajectory(step_types, discounts):
    """One sequence whose step t has the observation t, the action t / 10 and the reward 10 ** t."""
    t = np.arange(len(discounts), dtype=np.float32)[None]
    kinds, discounts = np.array([step_types]), np.array([discounts], np.float32)
    return tfrl.Trajectory(kinds[:, :-1], t[..., None], t[..., None] / 10, (), kinds[:, 1:], 10**t, discounts)


class TrajectoryTest(tf.test.TestCase):
    @pytest.mark.slow
    def test_rows_become_transitions(self):
        # One episode terminates at row 1 and the next is truncated at row 3. Rows 2 and 4 start at LAST.
        experience = trajectory([FIRST, MID, LAST, FIRST, LAST, FIRST, MID], [1, 0, 1, 1, 1, 1])
        agent = Echo()
        for train in (agent.train, tf.function(agent.train)):
            info = train(experience)
            means = [info[name] for name in ["observation", "action", "reward", "next_observation"]]
            self.assertAllClose(means, np.array([0 + 1 + 3, 0.4, 1011, 1 + 2 + 4]) / 3)
            self.assertAllClose([info.terminated, info.discount], [1 / 3, (0.5 + 0 + 0.5) / 3])
        self.assertEqual(int(agent.learner.step), 2)

    @pytest.mark.slow
    def test_a_batch_with_only_dropped_rows_is_no_update(self):
        agent = Echo()
        info = agent.train(trajectory([LAST, FIRST, MID], [1, 1]))
        self.assertEqual((info.loss, info.echo_loss, info.reward), (0, 0, 0))
        self.assertEqual(int(agent.learner.step), 0)

    def test_any_object_with_the_fields_will_do(self):
        fields = trajectory([FIRST, MID, MID], [1, 1])._replace(policy_info={"log_probability": 0.0})._asdict()
        self.assertEqual(Echo().train(types.SimpleNamespace(**fields)).reward, 1)

    def test_bad_trajectories(self):
        agent, good = Echo(), trajectory([FIRST, MID, MID, MID], [1, 1, 1])
        for experience, message in [
            (good._replace(next_step_type=[[MID, LAST, MID]]), r"'next_step_type' is 2 at \[0, 1\]"),
            (good._replace(step_type=[[0, 1, 3]]), "'step_type' is 3"),
            (good._replace(discount=[[1, 2, 1]]), "'discount'"),
            (trajectory([FIRST, MID], [1]), "num_steps=2"),
            (tf.nest.map_structure(lambda x: x[0], good), r"\(B, T\)"),
        ]:
            with self.assertRaisesRegex(ValueError, message):
                agent.train(experience)
        self.assertEqual(int(agent.learner.step), 0)

    @pytest.mark.slow
    def test_sac_the_tf_agents_way(self):
        agent = small_sac(hidden_sizes=())
        spec = agent.collect_data_spec
        self.assertEqual((spec.step_type.dtype, spec.reward.dtype, spec.policy_info), (tf.int32, tf.float32, ()))
        buffer = tfrl.buffers.TFUniformReplayBuffer(spec, seed=0)
        buffer.add_batch(trajectory([FIRST, MID, LAST, FIRST, MID], [1, 0, 1, 1]))
        samples = iter(buffer.as_dataset(16, num_steps=2))
        update = tf.function(lambda: agent.train(next(samples)[0]))
        self.assertTrue(np.isfinite([update().loss for _ in range(3)]).all())
        self.assertEqual(int(agent.learner.step), 3)


class InsideAGraphTest(tf.test.TestCase):
    @pytest.mark.slow
    def test_equals_the_eager_call(self):
        eager, traced = small_sac(hidden_sizes=()), small_sac(hidden_sizes=())
        expected, found = eager.train(transitions(32)), tf.function(traced.train, jit_compile=True)(transitions(32))
        self.assertIsInstance(expected.loss, float)
        self.assertAllClose(dict(found), dict(expected), atol=1e-5)
        self.assertAllClose(values(traced.trainable_variables), values(eager.trainable_variables))

    @pytest.mark.slow
    def test_a_batch_size_unknown_while_tracing(self):
        agent = Echo(normalize_observations=True)
        signature = tf.nest.map_structure(lambda s: tf.TensorSpec([None, *s.shape], s.dtype), agent.transition_spec)
        train = tf.function(agent.train, input_signature=[signature])
        for rows in (3, 5):
            self.assertAllClose(train(transitions(rows)).reward, transitions(rows).reward.mean())

    @pytest.mark.slow
    def test_bad_values_skip_the_update_and_the_next_eager_call_raises(self):
        agent, good = Echo(normalize_observations=True), trajectory([FIRST, MID, MID], [1, 1])
        train, before = tf.function(agent.train), values(agent.network.variables + agent.learner.trainable_variables)
        outputs = agent.network(np.ones((1, 1), np.float32))
        for changes, error in [
            ({"observation": good.observation + np.inf}, FloatingPointError),
            ({"reward": good.reward * np.nan}, FloatingPointError),
            ({"action": good.action + 3}, ValueError),
            ({"next_step_type": good.next_step_type + 1}, ValueError),
        ]:
            self.assertTrue(np.isnan(train(good._replace(**changes)).loss))
            with self.assertRaisesRegex(error, "skipped"):
                agent.observe(transitions(1))
        self.assertTrue(same(values(agent.network.variables + agent.learner.trainable_variables), before))
        self.assertAllEqual(agent.network(np.ones((1, 1), np.float32)), outputs)
        self.assertEqual(agent.train(good).reward, 1)

    def test_nothing_is_learnt_from_an_empty_buffer_under_xla(self):
        agent = Echo()
        buffer = tfrl.buffers.TFUniformReplayBuffer(agent.transition_spec)
        tf.function(lambda: agent.train(buffer.get_next(4)[0]), jit_compile=True, autograph=False)()
        self.assertEqual(int(agent.learner.step), 0)

    def test_shapes_are_checked_while_tracing(self):
        with self.assertRaisesRegex(ValueError, r"'reward' has shape \(4, 1\)"):
            tf.function(Echo().train)(transitions(4)._replace(reward=np.zeros((4, 1), np.float32)))


class NormaliserTest(tf.test.TestCase):
    @pytest.mark.slow
    def test_it_learns_from_observed_steps_or_else_from_the_batches(self):
        batch, other = transitions(70), transitions(70, seed=1)
        trained, observing = Echo(normalize_observations=True), Echo(normalize_observations=True)
        trained.train(batch)
        observing.observe(batch)
        observing.train(other)
        expected = (batch.observation - batch.observation.mean()) / batch.observation.std()
        for agent in (trained, observing):
            self.assertAllClose(agent.network.preprocessor(batch.observation), expected, atol=1e-5)
