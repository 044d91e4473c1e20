"""What the agent base promises."""

import concurrent.futures
import dataclasses
import gc
import os
import random
import weakref

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tests.probes import Match, same, small_sac, stored, transitions, values


def noisy_encoder(spec):
    return keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)])


def filled(**options):
    agent = small_sac(**options)
    agent.observe(transitions(100))
    return agent


class RepeatabilityTest(tf.test.TestCase):
    def test_learn_six_equals_two_then_four(self):
        for jit_compile in (True, False):
            whole, split = (filled(target_update_interval=4, jit_compile=jit_compile) for _ in range(2))
            before = values(whole.variables)
            whole.learn(6)
            split.learn(2)
            split.learn(4)
            self.assertTrue(same(values(whole.variables), values(split.variables)))
            self.assertFalse(same(values(whole.variables), before))

    def test_one_seed_gives_one_run_whatever_else_happens(self):
        agents = [small_sac(seed=seed, encoder=noisy_encoder) for seed in (3, 4, 3)]
        returns = [[], [], []]
        for _ in range(2):
            for agent, seen in zip(agents, returns, strict=True):
                seen.extend(tfrl.train(agent, Match(), 10, progress=False).episode_returns)
                random.random(), tf.random.normal([])
        self.assertEqual(returns[0], returns[2])
        self.assertNotEqual(returns[0], returns[1])
        self.assertTrue(same(values(agents[0].variables), values(agents[2].variables)))

    def test_building_leaves_pythons_random_state_alone(self):
        state = random.getstate()
        small_sac(encoder=noisy_encoder)
        self.assertEqual(random.getstate(), state)

    def test_goes_on_identically_from_a_users_checkpoint(self):
        options = {"encoder": noisy_encoder, "normalize_observations": True}
        agent, restored = filled(**options), small_sac(seed=9, **options)
        agent.learn(3)
        path = tf.train.Checkpoint(agent=agent).save(os.path.join(self.get_temp_dir(), "agent"))
        tf.train.Checkpoint(agent=restored).restore(path).assert_consumed()
        self.assertEqual(restored.learn(3), agent.learn(3))
        self.assertEqual(restored.collect_policy.choose([0.5]), agent.collect_policy.choose([0.5]))
        self.assertEqual((int(restored.env_steps), int(restored.learner.step)), (100, 6))

    def test_a_policy_can_be_checkpointed_alone(self):
        options = {"encoder": noisy_encoder, "normalize_observations": True}
        policy, restored = filled(**options).policy, small_sac(seed=9, **options).policy
        path = tf.train.Checkpoint(policy=policy).save(os.path.join(self.get_temp_dir(), "policy"))
        tf.train.Checkpoint(policy=restored).restore(path).assert_consumed()
        self.assertAllEqual(restored([[0.5]]), policy([[0.5]]))
        self.assertLen(policy.trainable_variables, 8)

    def test_a_checkpoint_does_not_override_the_learning_rate(self):
        agent, frozen = filled(), small_sac(learning_rate=0.0)
        path = tf.train.Checkpoint(agent=agent).save(os.path.join(self.get_temp_dir(), "agent"))
        tf.train.Checkpoint(agent=frozen).restore(path)
        frozen.learn(2)
        self.assertTrue(same(values(frozen.trainable_variables), values(agent.trainable_variables)))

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
    def test_a_dropped_agent_is_freed_with_its_graphs(self):
        def graphs():
            gc.collect()
            return sum(type(thing).__name__.endswith("FuncGraph") for thing in gc.get_objects())

        def use(seed):
            agent = small_sac(seed=seed, gamma=0.9 + seed / 100, learning_rate=1e-3 * seed)
            tfrl.train(agent, Match(), 2, progress=False)
            return weakref.ref(agent)

        use(1)
        before, programs = graphs(), len(tfrl._programs._shared)
        agent = use(2)
        self.assertEqual((graphs(), len(tfrl._programs._shared)), (before, programs))
        self.assertIsNone(agent())

    def test_no_variable_is_int32(self):
        agent = small_sac({"kind": tf.TensorSpec([], tf.int32)}, encoder=None, normalize_observations=True)
        self.assertNotIn(tf.int32, {variable.dtype for variable in agent.variables})
        self.assertIn(tf.int64, {variable.dtype for variable in agent.buffer.variables})


class EncoderTest(tf.test.TestCase):
    def test_batch_normalisation_and_dropout(self):
        agent = filled(encoder=noisy_encoder)
        agent.learn(5)
        before = values(agent.variables)
        observations = np.linspace(-1, 1, 8)[:, None]
        actions = agent.policy.act(observations)
        self.assertAllClose(actions, [agent.policy.act(row) for row in observations], atol=1e-5)
        self.assertAllEqual(actions, agent.policy.act(observations))
        self.assertTrue(same(*([x for x in side if x.dtype.kind == "f"] for side in (before, values(agent.variables)))))

        online = [w for critic in agent.critics for w in critic.weights]
        moving = [pair for pair in zip(online, agent.learner.target_variables, strict=True) if not pair[0].trainable]
        self.assertLen(moving, 4)
        for weight, target in moving:
            self.assertAllEqual(weight, target)
            self.assertFalse(np.isin(weight.numpy(), [0, 1]).any())
        self.assertNotAllEqual(agent.critics[0].weights[0], agent.critics[1].weights[0])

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

    def test_a_refused_call_changes_nothing(self):
        agent = filled(normalize_observations=True)
        before, good = values(agent.variables), transitions(4)
        for changes, message in [
            ({"reward": [0, 0, np.nan, 0]}, r"'reward' is nan at index \[2\]"),
            ({"next_observation": good.observation * np.inf}, "'next_observation' is -?inf"),
            ({"observation": np.full((4, 1), 1e300)}, "'observation' is inf.*finite float32"),
            ({"action": good.action + 5}, "'action' holds .*maximum=1.0"),
            ({"reward": np.zeros(3)}, r"'reward' has shape \(3,\)"),
            ({"reward": np.zeros((4, 4))}, r"'reward' has shape \(4, 4\)"),
            ({"terminated": [0, 2, 0, 0]}, "'terminated' is 2"),
        ]:
            with self.assertRaisesRegex(ValueError, f"observe: {message}.* Step 101 was not stored"):
                agent.observe(good._replace(**changes))
            with self.assertRaisesRegex(ValueError, "train: " + message):
                agent.train(good._replace(**changes))
        with self.assertRaisesRegex(TypeError, "expected a tfrl.Transition"):
            agent.observe(tuple(good))
        with self.assertRaisesRegex(ValueError, "gradient_steps"):
            agent.learn(0)
        with self.assertRaisesRegex(TypeError, "outside tf.function"):
            tf.function(agent.learn, autograph=False)()
        self.assertTrue(same(values(agent.variables), before))

    def test_learn_needs_one_transition_and_samples_no_other(self):
        agent = small_sac(learning_starts=1000, learning_rate=0.0, gamma=0.0)
        with self.assertRaisesRegex(ValueError, "buffer is empty"):
            agent.learn()
        agent.observe(tfrl.Transition([0.5], [0.25], 3.0, [0.0], False, False))
        q = np.array([critic(np.float32([[0.5]]), np.float32([[0.25]]))[0, 0] for critic in agent.critics])
        self.assertAllClose(agent.learn(3)["critic_loss"], np.sum((3 - q) ** 2) / 2, rtol=1e-5)

    def test_divergence_leaves_finite_weights(self):
        agent = filled(learning_rate=1e25)
        with self.assertRaisesRegex(FloatingPointError, "learning_rate"):
            agent.learn(10)
        self.assertTrue(all(np.isfinite(value).all() for value in values(agent.variables)))
