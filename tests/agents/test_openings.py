"""What a user's algorithm may hand in: a sampler, extras, Keras models, optimisers, and a subclass's loss."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.probes import SIGNS, UNIT, Counter, Recorder, small, transitions, values
from tfrl.agents import DQN, Wiring
from tfrl.buffers import NStepSampler, Sampler
from tfrl.learners import Objective
from tfrl.policies import categorical, epsilon_greedy
from tfrl.specs import CategoricalSpec
from tfrl.testing import GraphMatch, Match


def recorder(observation_spec=UNIT, options=(), **wiring):
    class Rewired(Recorder):
        def build(self):
            self.extras = {name: tf.Variable(tf.zeros([32]), trainable=False) for name in wiring.get("extras", ())}
            return dataclasses.replace(super().build(), **wiring)

        def record(self, batch, seed):
            assert batch.extras.keys() == self.extras.keys()
            for name, variable in self.extras.items():
                variable.assign(batch.extras[name])
            return super().record(batch, seed)

    return small(Rewired, observation_spec, hidden_sizes=(), gamma=0.5, train_every=10**6, **dict(options))


class Newest(Sampler):
    """Doubles the rewards of the last four transitions, and counts its draws."""

    def __init__(self):
        self.draws = tf.Variable(0, dtype=tf.int64)

    def sample(self, replay, batch_size, seed, step):
        self.draws.assign_add(1)
        sample = replay.take(replay.span()[1] - 1 - tf.range(batch_size, dtype=tf.int64) % 4)
        return sample._replace(transitions=sample.transitions._replace(reward=2 * sample.transitions.reward))


class NewestDQN(DQN):
    def build(self):
        self.newest = Newest()
        return dataclasses.replace(super().build(), sampler=self.newest)


def test_a_sampler_decides_the_batch_from_the_buffer_and_from_a_log():
    agent, steps, other = recorder(sampler=Newest()), transitions(20), transitions(9, seed=1)
    agent.observe(steps)
    seen = agent.sample()
    np.testing.assert_array_equal(seen.reward, np.tile(2 * steps.reward[:-5:-1], 8))
    assert np.all(seen.discount == 0.5) and np.all(seen.weight == 1)
    log = tfrl.logs.from_arrays(*other[:3], next_observations=other.next_observation, like=agent)
    tfrl.train_offline(agent, log, 1, progress=False)
    np.testing.assert_array_equal(agent.seen().reward[:4], 2 * other.reward[:-5:-1])


def test_a_samplers_variables_are_saved_and_options_that_it_would_ignore_are_refused(tmp_path):
    agent = small(NewestDQN, UNIT, SIGNS)
    agent.observe(transitions(8, 0, SIGNS))
    agent.learn(3)
    agent.save(tmp_path)
    assert int(tfrl.load(tmp_path).newest.draws) == 3
    for option in ({"n_step": 3}, {"prioritized": True}):
        with pytest.raises(ValueError, match="Newest, would ignore"):
            small(NewestDQN, UNIT, SIGNS, **option)


def test_n_steps_start_where_another_sampler_says():
    class Oldest(Sampler):
        def sample(self, replay, batch_size, seed, step):
            return replay.take(tf.zeros([batch_size], tf.int64))

    agent = recorder(Counter.observation_space, sampler=NStepSampler(3, Oldest()))
    tfrl.train(agent, Counter((9, 10)), 5, progress=False)
    seen = agent.sample()
    assert (seen.reward[0], seen.discount[0], seen.observation[0, 1], seen.next_observation[0, 1]) == (
        1.75,
        0.125,
        0,
        3,
    )


def test_a_sampler_can_draw_sequences_that_stop_at_an_episodes_end():
    class Sequences(Sampler):
        follows_episodes = True

        def sample(self, replay, batch_size, seed, step):
            ids = [tf.range(batch_size, dtype=tf.int64)]
            for _ in range(2):
                ids.append(ids[-1] + replay.links(ids[-1]))
            return replay.take(tf.stack(ids, 1))

    class Reader(Recorder):
        def build(self):
            self.steps = tf.Variable(tf.zeros([4, 3]))
            return dataclasses.replace(super().build(), sampler=Sequences())

        def record(self, batch, seed):
            assert batch.action.shape == (4, 3, 1)
            self.steps.assign(batch.observation[..., 1])
            return tf.reduce_sum(self.network.head.bias**2)

    agent = small(Reader, Counter.observation_space, hidden_sizes=(), batch_size=4, train_every=10**6)
    tfrl.train(agent, tfrl.envs.make(Counter, 2, lengths=(3, 4)), 12, progress=False)
    agent.learn(1)
    assert agent.steps.numpy().tolist() == [[0, 1, 2], [0, 1, 2], [1, 2, 2], [1, 2, 2]]


@pytest.mark.parametrize("env", [Match, GraphMatch])
def test_a_computed_extra_stays_with_its_transition(env):
    agent = recorder(extras={"sum": lambda steps: steps.reward + steps.observation[:, 0]})
    tfrl.train(agent, env(), 20, progress=False)
    for learn in (lambda: agent.learn(1), lambda: agent.train(transitions(32))):
        learn()
        seen = agent.seen()
        assert len(set(seen.observation[:, 0])) > 1
        np.testing.assert_allclose(agent.extras["sum"], seen.reward + seen.observation[:, 0], atol=1e-6)


def test_an_extra_with_a_spec_must_come_from_the_caller():
    agent, steps = recorder(extras={"cost": tf.TensorSpec(())}), transitions(32)
    assert agent.transition_spec.extras == agent.collect_data_spec.policy_info == {"cost": tf.TensorSpec(())}
    with pytest.raises(ValueError, match=r"'extras\.cost' is missing"):
        agent.observe(steps)
    with pytest.raises(ValueError, match=r"needs the extras \['cost'\]"):
        tfrl.train(agent, Match(), 4, progress=False)
    assert int(agent.env_steps) == 0
    agent.observe(steps._replace(extras={"cost": 3 * steps.reward}))
    np.testing.assert_array_equal(agent.sample().reward * 3, agent.extras["cost"])
    log = tfrl.logs.from_arrays(*steps[:3], next_observations=steps.next_observation, like=agent)
    tfrl.train_offline(agent, dataclasses.replace(log, extras={"cost": -steps.reward}), 1, progress=False)
    np.testing.assert_array_equal(-agent.seen().reward, agent.extras["cost"])


class Reinforce(tfrl.agents.Agent):
    config_class = tfrl.agents.OnPolicyConfig

    def build(self):
        self.model = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)])
        self.returns = tf.Variable(tf.zeros([4]))
        return Wiring(
            network=self.model,
            policy=epsilon_greedy,
            collect_policy=lambda logits: categorical(logits, self.action_spec),
            objectives=[Objective("policy", self.loss, [self.model])],
            extras={
                "place": lambda steps: tf.cast(steps.observation[:, 0] > 9, tf.int64) * tf.cast(steps.reward, tf.int64)
            },
        )

    def loss(self, batch, seed):
        self.returns.scatter_nd_update(batch.extras["place"][:, None], batch.returns)
        log_prob = categorical(self.model(batch.observation), self.action_spec).log_prob(batch.action)
        return -tf.reduce_mean(batch.weight * batch.advantage * log_prob)


def test_a_keras_model_learns_is_saved_and_is_served(tmp_path):
    agent = small(Reinforce, UNIT, SIGNS, rollout_steps=32, epochs=1, learning_rate=0.05)
    tfrl.train(agent, Match(SIGNS), 1600, progress=False)
    agent.save(tmp_path / "saved")
    tfrl.export(tfrl.load(tmp_path / "saved").policy, tmp_path / "served")
    model, seen = tf.saved_model.load(tmp_path / "served"), np.float32([[-1], [1]])
    assert agent.policy.act(seen).tolist() == [-1, 1]
    assert model.signatures["serving_default"](observation=seen)["action"].numpy().tolist() == [-1, 1]
    twin = small(Reinforce, UNIT, SIGNS, rollout_steps=32, seed=5)
    tf.train.Checkpoint(policy=twin.policy).read(tf.train.Checkpoint(policy=agent.policy).write(f"{tmp_path}/policy"))
    np.testing.assert_array_equal(twin.model(seen), agent.model(seen))


def test_without_a_value_network_returns_are_the_discounted_rewards_that_followed():
    agent = small(Reinforce, UNIT, SIGNS, rollout_steps=4, epochs=1, gamma=0.5, normalize_rewards=False)
    for reward in range(4):
        agent.observe(tfrl.Transition([10.0], 0, reward, [10.0], reward == 2, False))
    agent.learn()
    assert agent.returns.numpy().tolist() == [0 + 1 / 2 + 2 / 4, 1 + 2 / 2, 2, 3]


def test_a_keras_model_gets_strings_as_positions_in_acting_and_in_learning():
    class Table(tfrl.agents.Agent):
        def build(self):
            self.q, self.target = (keras.Sequential([keras.layers.Embedding(2, 3)]) for _ in range(2))
            objectives = [Objective("q", self.loss, [self.q])]
            heads = {"policy": epsilon_greedy, "collect_policy": epsilon_greedy}
            return Wiring(network=self.q, objectives=objectives, targets=[(self.q, self.target)], **heads)

        def loss(self, batch, seed):
            return tf.reduce_mean(tf.square(tf.gather(self.q(batch.observation), batch.action, batch_dims=1) - 1))

    towns = CategoricalSpec(["Porto", "Lima"])
    agent = small(Table, towns, SIGNS, learning_rate=0.1)
    agent.observe(tfrl.Transition(towns.values, [1, -1], [0, 0], towns.values, [True] * 2, [False] * 2))
    agent.learn(20)
    assert agent.policy.act(["Lima", "Porto"]).tolist() == [-1, 1]
    with pytest.raises(ValueError, match="apply to networks from make_network"):
        small(Table, UNIT, SIGNS, normalize_observations=True)


def test_each_objective_has_its_own_optimiser_rate_and_metrics():
    class Three(DQN):
        def build(self):
            self.x = [keras.Variable(0.0) for _ in range(3)]
            choices = [{}, {"optimizer": "sgd", "learning_rate": 0.5}, {"optimizer": keras.optimizers.SGD(0.25)}]
            objectives = [
                Objective(name, lambda *_, x=x, name=name: (3 * x, {"q": float(ord(name))}), [x], **choice)
                for name, x, choice in zip("abc", self.x, choices, strict=True)
            ]
            return dataclasses.replace(super().build(), objectives=objectives)

    agent = small(Three, UNIT, SIGNS, learning_rate=0.01, max_grad_norm=None)
    metrics = agent.train(transitions(4, 0, SIGNS))
    np.testing.assert_allclose(values(agent.x), [-0.01, -1.5, -0.75], rtol=1e-4)  # Adam's first step is its rate.
    assert (metrics.a_q, metrics.b_q, metrics.c_q) == (97, 98, 99) and "q" not in metrics
    with pytest.raises(ValueError, match="optimizer must be"):
        Objective("a", None, [], optimizer="adom")


def test_make_network_takes_its_own_layers():
    agent, seen = small(DQN, UNIT, SIGNS), np.float32([[0.3], [-0.8]])
    network = agent.make_network(2, hidden_sizes=[5], normalization="layer", dropout=0.5)
    kernel, bias, gamma, beta, *head = network.get_weights()
    x = seen @ kernel + bias
    x = gamma * (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3) + beta
    np.testing.assert_allclose(network(seen), np.maximum(x, 0) @ head[0] + head[1], atol=1e-5)
    assert kernel.shape == (1, 5) and not np.allclose(network(seen, training=True), network(seen))
    with pytest.raises(ValueError, match="'layer', 'batch', 'renorm' or None"):
        agent.make_network(1, normalization="group")


def test_a_subclass_adds_a_term_to_a_public_loss():
    class Pulled(DQN):
        def loss(self, batch, seed):
            loss, metrics, errors = super().loss(batch, seed)
            return loss + tf.reduce_sum(self.network.head.bias), metrics, errors

    plain, pulled = (small(kind, UNIT, SIGNS, optimizer="sgd", learning_rate=0.1) for kind in (DQN, Pulled))
    for agent in (plain, pulled):
        agent.train(transitions(8, 0, SIGNS))
    np.testing.assert_allclose(pulled.network.head.bias, plain.network.head.bias - 0.1, atol=1e-6)


@pytest.mark.parametrize("kind", [kind for kind in vars(tfrl.agents).values() if hasattr(kind, "config_class")])
def test_every_option_has_its_check_and_its_help(kind):
    assert all(field.metadata.keys() == {"check", "help"} for field in dataclasses.fields(kind.config_class))
    with pytest.raises(ValueError, match="batch_size must be"):
        kind.config_class(batch_size=-3)


def test_what_would_be_silently_lost_is_refused():
    agent = recorder(sampler=NStepSampler(2, Newest()))
    agent.observe(transitions(8))
    with pytest.raises(ValueError, match="what Newest changed in them would be lost"):
        agent.learn()
    with pytest.raises(ValueError, match=r"would ignore priority_exponent=0\.1"):
        recorder(options={"priority_exponent": 0.1}, sampler=tfrl.buffers.PrioritizedSampler())
    with pytest.raises(ValueError, match="'second' has no weights yet"):
        recorder(variables={"model": keras.Sequential([keras.layers.Dense(2)], name="second")})
    with pytest.raises(ValueError, match=r"sets self\.trainer"):
        agent.trainer = "mine"


class Normalized(tfrl.agents.Agent):
    def build(self):
        self.scale = keras.layers.Normalization()
        self.model = keras.Sequential([keras.Input([1]), self.scale, keras.layers.Dense(3)])
        self.scale.adapt(np.float32([[10], [30]]))
        self.target = keras.models.clone_model(self.model)
        heads = {"policy": epsilon_greedy, "collect_policy": epsilon_greedy}
        objectives = [Objective("q", None, [self.model])]
        return Wiring(network=self.model, objectives=objectives, targets=[(self.model, self.target)], **heads)


def test_a_normalization_layer_keeps_its_statistics_in_a_target_and_after_a_load(tmp_path):
    agent, seen = small(Normalized, UNIT, SIGNS), np.float32([[40]])
    np.testing.assert_allclose(agent.target(seen), 2 * agent.model.layers[-1].kernel, rtol=1e-5)
    agent.scale.adapt(np.float32([[0], [20]]))
    agent.save(tmp_path)
    np.testing.assert_allclose(tfrl.load(tmp_path).model(seen), 3 * agent.model.layers[-1].kernel, rtol=1e-5)


@pytest.mark.parametrize("own_model", [False, True])
def test_a_loss_that_reads_a_target_which_nothing_updates_is_refused_unless_that_is_frozen(own_model):
    class Forgetful(DQN):
        def build(self):
            wiring = super().build()
            if own_model:
                self.target = keras.Sequential([keras.Input([1]), keras.layers.Dense(16), keras.layers.Dense(3)])
            self.target.trainable = self.config.seed == 0
            return dataclasses.replace(wiring, targets=[])

    with pytest.raises(ValueError, match=r"reads the network 'target'.* isn't in the Wiring's targets"):
        small(Forgetful, action_spec=SIGNS).train(transitions(4, 0, SIGNS))
    assert small(Forgetful, action_spec=SIGNS, seed=1).train(transitions(4, 0, SIGNS)).loss > 0


def test_a_print_in_a_loss_gets_a_short_message(monkeypatch):
    class Chatty(DQN):
        def loss(self, batch, seed):
            tf.print(batch.reward)
            return super().loss(batch, seed)

    monkeypatch.setattr("tests.gpu_audit.obstacles", lambda *_, **__: [])
    with pytest.raises(ValueError, match=r"XLA can't compile tf\.print.*jit_compile=False") as caught:
        small(Chatty, action_spec=SIGNS).train(transitions(4, 0, SIGNS))
    assert caught.value.__context__ is None
