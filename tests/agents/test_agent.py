"""What the agent base promises, beyond the contract that every agent passes."""

import concurrent.futures
import dataclasses
import gc
import os
import random
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import AS_THEY_ARE, noisy_encoder, same, small_sac, stored, transitions, values
from tfrl.testing import Match


def filled(**options):
    agent = small_sac(**options)
    agent.observe(transitions(100))
    return agent


class RepeatabilityTest(tf.test.TestCase):
    def test_building_leaves_pythons_random_state_alone(self):
        state = random.getstate()
        small_sac(encoder=noisy_encoder)
        self.assertEqual(random.getstate(), state)

    @pytest.mark.slow
    def test_a_checkpoint_does_not_override_the_learning_rate(self):
        agent, frozen = filled(), small_sac(learning_rate=0.0)
        path = tf.train.Checkpoint(agent=agent).save(os.path.join(self.get_temp_dir(), "agent"))
        tf.train.Checkpoint(agent=frozen).restore(path)
        frozen.learn(2)
        self.assertTrue(same(values(frozen.trainable_variables), values(agent.trainable_variables)))

    @pytest.mark.slow
    def test_threads_act_in_turn(self):
        agent, alone = filled(), filled()
        alone.learn(40)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda i: agent.learn(2) if i % 2 else agent.collect_policy.act([0.0]), range(40)))
            self.assertTrue(same(values(agent.trainable_variables), values(alone.trainable_variables)))
            list(pool.map(lambda i: agent.observe(transitions(70, i)), range(8)))
        parts = stored(agent).reward[100:].reshape(8, 70)
        self.assertSameElements(map(tuple, parts), [tuple(transitions(70, i).reward) for i in range(8)])


class LifetimeTest(tf.test.TestCase):
    @pytest.mark.slow
    def test_a_dropped_agent_is_freed_with_its_graphs(self):
        def graphs():
            gc.collect()
            return sum(type(thing).__name__.endswith("FuncGraph") for thing in gc.get_objects())

        def use(seed):
            agent = small_sac(seed=seed, gamma=0.9 + seed / 100, learning_rate=1e-3 * seed)
            tfrl.train(agent, Match(), 2, progress=False)
            return weakref.ref(agent)

        use(1)
        before, programs = graphs(), len(tfrl.internal.runtime.programs._shared)
        agent = use(2)
        self.assertEqual((graphs(), len(tfrl.internal.runtime.programs._shared)), (before, programs))
        self.assertIsNone(agent())

    def test_no_variable_is_int32(self):
        agent = small_sac({"kind": tf.TensorSpec([], tf.int32)}, encoder=None, normalize_observations=True)
        self.assertNotIn(tf.int32, {variable.dtype for variable in agent.variables})
        self.assertIn(tf.int64, {variable.dtype for variable in agent.buffer.variables})


class EncoderTest(tf.test.TestCase):
    def test_networks_cannot_share_an_encoder(self):
        layer = keras.layers.Dense(2)
        with self.assertRaisesRegex(ValueError, "new layers each time"):
            small_sac(encoder=lambda spec: layer)
        with self.assertRaisesRegex(TypeError, "function from the observation spec"):
            small_sac(encoder=layer)


class BadInputTest(tf.test.TestCase):
    def test_options(self):
        for options, error, message in [
            ({"learning_rte": 1}, TypeError, "Did you mean 'learning_rate'"),
            ({"gamma": 1.5}, ValueError, "gamma must be from 0 to 1"),
            ({"tau": 0}, ValueError, "tau"),
            ({"batch_size": 2.5}, ValueError, "batch_size"),
            ({"learning_rate": "1e-3"}, TypeError, "learning_rate"),
            ({"learning_rate": np.nan}, ValueError, "learning_rate"),
            ({"hidden_sizes": 64}, TypeError, "hidden_sizes"),
            ({"hidden_sizes": [64, 0]}, ValueError, "hidden_sizes"),
            ({"optimizer": "adom"}, ValueError, "optimizer"),
            ({"optimizer": keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, TypeError, "be cloned"),
            (
                {"optimizer": keras.optimizers.Adam(keras.optimizers.schedules.LearningRateSchedule())},
                TypeError,
                "agent's learning_rate",
            ),
            ({"activation": "rulu"}, ValueError, "activation"),
            ({"alpha": "learn"}, ValueError, "'auto'"),
            ({"jit_compile": "no"}, TypeError, "True or False"),
            ({"buffer_size": 1e13}, ValueError, "GB.*buffer_size"),
        ]:
            with self.assertRaisesRegex(error, message):
                small_sac(**options)

    def test_the_config_is_frozen(self):
        with self.assertRaises(dataclasses.FrozenInstanceError):
            small_sac().config.gamma = 0.5

    def test_calls(self):
        agent = filled()
        with self.assertRaisesRegex(TypeError, "expected a tfrl.Transition"):
            agent.observe(tuple(transitions(4)))
        with self.assertRaisesRegex(ValueError, "gradient_steps"):
            agent.learn(0)
        with self.assertRaisesRegex(ValueError, r"train: 'reward' is nan at index \[1\]"):
            agent.train(transitions(2)._replace(reward=[0, np.nan]))
        with self.assertRaisesRegex(TypeError, "outside tf.function"):
            tf.function(agent.learn, autograph=False)()

    @pytest.mark.slow
    def test_learn_needs_one_transition_and_samples_no_other(self):
        agent = small_sac(learning_starts=1000, learning_rate=0.0, gamma=0.0, **AS_THEY_ARE)
        with self.assertRaisesRegex(ValueError, "buffer is empty"):
            agent.learn()
        agent.observe(tfrl.Transition([0.5], [0.25], 3.0, [0.0], False, False))
        q = np.array([critic(np.float32([[0.5]]), np.float32([[0.25]]))[0, 0] for critic in agent.critics])
        self.assertAllClose(agent.learn(3)["critic_loss"], np.sum((3 - q) ** 2) / 2, rtol=1e-5)

    @pytest.mark.slow
    def test_divergence_leaves_finite_weights(self):
        agent = filled(learning_rate=1e25)
        with self.assertRaisesRegex(FloatingPointError, "learning_rate"):
            agent.learn(10)
        self.assertTrue(all(np.isfinite(value).all() for value in values(agent.variables)))
