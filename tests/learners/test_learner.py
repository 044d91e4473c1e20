"""The learner, through agents with losses simple enough to follow by hand. They use only public names."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import UNIT, same, transitions, values
from tfrl.agents import Agent, Wiring
from tfrl.learners import Objective
from tfrl.testing import Probe


class Climber(Agent):
    """With SGD at rate 1, `online`'s bias rises by 1 in each step, and `slow` by 1 in every third."""

    def __init__(self, **options):
        defaults = {"optimizer": "sgd", "learning_rate": 1.0, "hidden_sizes": (), "tau": 1.0, "buffer_size": 100}
        super().__init__(UNIT, UNIT, **defaults | options)

    def build(self):
        self.online, self.target, self.slow = self.make_network(1), self.make_network(1), tf.Variable(0.0)
        objectives = [
            Objective("climb", self.loss, [self.online]),
            Objective("slow", lambda batch, seed: (-self.slow, {"seen": self.online.head.bias[0]}), [self.slow], 3),
        ]

        def act(outputs):
            return tfrl.policies.deterministic(tf.tanh(outputs), self.action_spec)

        targets = [(self.online, self.target)]
        return Wiring(network=self.online, policy=act, collect_policy=act, objectives=objectives, targets=targets)

    def loss(self, batch, seed):
        return -tf.reduce_mean(self.online(batch.observation * 0))

    def heights(self):
        return float(self.online.head.bias[0]), float(self.target.head.bias[0])


def climber(kind=Climber, **options):
    agent = kind(**options)
    agent.observe(transitions(4))
    return agent


class LearnerTest(tf.test.TestCase):
    def test_targets_follow_gradient_steps_with_three_a_round_and_an_interval_of_four(self):
        agent, seen = Climber(gradient_steps=3, target_update_interval=4, learning_starts=0), []
        tfrl.train(agent, Probe(), 8, False, lambda agent, _: seen.append(agent.heights()), callback_every=1)
        self.assertEqual(seen, [(3, 0), (6, 4), (9, 8), (12, 12), (15, 12), (18, 16), (21, 20), (24, 24)])

    def test_learn_and_train_share_the_counter(self):
        agent = climber(gradient_steps=3, target_update_interval=4)
        agent.learn()
        self.assertEqual(agent.heights(), (3, 0))
        agent.train(transitions(4))
        self.assertEqual(agent.heights(), (4, 4))
        agent.learn(7)
        self.assertEqual((int(agent.learner.step), *agent.heights()), (11, 11, 8))

    def test_tau(self):
        agent = climber(tau=0.25)
        agent.learn(2)
        self.assertAllClose(agent.heights(), (2, 0.75 * 0.25 * 1 + 0.25 * 2))

    def test_an_objective_that_is_not_due_is_neither_applied_nor_reported(self):
        agent = climber()
        self.assertEqual(agent.learn(2), {"loss": -0.5, "climb_loss": -0.5})
        # In steps 3 and 6 it sees the weights from before the step.
        self.assertEqual(agent.learn(4), {"loss": -4, "climb_loss": -3.5, "slow_loss": -0.5, "seen": 3.5})
        self.assertEqual(agent.slow.numpy(), 2)

    def test_a_schedule_follows_the_one_counter(self):
        agent = climber(learning_rate=keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5))
        agent.learn(3)
        self.assertAllClose([agent.heights()[0], agent.slow], [1 + 0.5 + 0.25, 0.25])

    def test_an_optimiser_is_cloned_with_its_rate_and_settings(self):
        optimizer = keras.optimizers.SGD(0.5, momentum=0.5)
        agent = Climber.__new__(Climber)
        Agent.__init__(agent, UNIT, UNIT, optimizer=optimizer, hidden_sizes=(), buffer_size=10)
        agent.observe(transitions(4))
        agent.learn(2)
        self.assertAllClose(agent.heights()[0], 0.5 + 0.75)
        self.assertFalse(optimizer.built)

    def test_a_clone_keeps_its_exclusions_from_weight_decay(self):
        optimizer = keras.optimizers.SGD(weight_decay=0.5)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        agent = climber(optimizer=optimizer)
        kernel = agent.online.head.kernel.numpy()
        agent.learn(2)
        self.assertAllClose(agent.online.get_weights(), [kernel / 4, [2]])

    def test_a_step_that_would_overflow_is_skipped(self):
        agent = climber(learning_rate=1e30)
        agent.online.head.activation = lambda x: 1e15 * x
        with self.assertRaises(FloatingPointError):
            agent.learn(1)
        self.assertEqual(agent.heights(), (0, 0))

    def test_gradients_are_clipped(self):
        agent = climber(max_grad_norm=0.25)
        agent.learn(2)
        self.assertAllClose(agent.heights()[0], 0.5)

    def test_regularisers_count(self):
        def encoder(spec):
            return keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.125))

        agent = climber(encoder=encoder)
        self.assertAllClose(agent.learn(1).loss, 0.125)
        self.assertAllClose(agent.online.encoder.kernel, [[0.75]])

    @pytest.mark.slow
    def test_a_step_that_is_not_finite_changes_nothing(self):
        class Falls(Climber):
            def loss(self, batch, seed):
                self.online(batch.observation, training=True)
                bias = self.online.head.bias[0]
                # At 2 the loss is finite, but its gradient is not.
                return -bias + tf.cast(bias == 2, tf.float32) * tf.sqrt(2 - bias)

        for jit_compile in (True, False):
            options = {"encoder": lambda spec: keras.layers.BatchNormalization(), "seed": 0, "jit_compile": jit_compile}
            agent, twin = climber(Falls, **options), climber(Falls, **options)
            with self.assertRaisesRegex(FloatingPointError, "gradient step 3"):
                agent.learn(5)
            twin.learn(2)
            self.assertEqual((int(agent.learner.step), *agent.heights(), agent.slow.numpy()), (2, 2, 2, 0))
            self.assertTrue(same(values(agent.online.weights), values(twin.online.weights)))

    @pytest.mark.slow
    def test_every_step_gets_a_fresh_seed_and_batch(self):
        class Reports(Climber):
            def loss(self, batch, seed):
                drawn = {"noise": tf.random.stateless_normal([], seed), "reward": tf.reduce_mean(batch.reward)}
                return super().loss(batch, seed), drawn

        agent = climber(Reports, seed=0)
        drawn = np.array([[info.noise, info.reward] for info in (agent.learn() for _ in range(5))])
        self.assertLen(np.unique(drawn), 10)

    def test_bad_objectives(self):
        for loss, message in [
            (lambda self, batch, seed: self.online(batch.observation), "scalar loss"),
            (lambda self, batch, seed: tf.reduce_mean(self.target(batch.observation)), "doesn't depend"),
        ]:
            with self.assertRaisesRegex(ValueError, message):
                climber(type("Bad", (Climber,), {"loss": loss})).learn()

    def test_a_debugger_can_look_inside_a_loss(self):
        seen = []

        class Peeks(Climber):
            def loss(self, batch, seed):
                seen.append(batch.discount.numpy()[0])
                return super().loss(batch, seed)

        tf.config.run_functions_eagerly(True)
        self.addCleanup(tf.config.run_functions_eagerly, False)
        agent = Peeks(gamma=0.5, learning_starts=1, target_update_interval=2, group_updates=3)
        tfrl.train(agent, Probe(), 4, progress=False)
        self.assertEqual((seen, agent.heights()), ([0.5] * 3, (3, 2)))
