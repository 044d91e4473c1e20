"""A user's Keras models inside an agent: whole, shared, frozen, and fed with ids."""

import copy

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfrl
from tests.probes import SIGNS, UNIT, Spaces, same, small, small_dqn, small_sac, transitions, values
from tfrl.agents import BC, DDPG, DQN, PPO, SAC, TD3, BootstrappedDQN
from tfrl.specs import CategoricalSpec

IDS = spaces.Box(0, 19, (1,), np.int64)


def whole(spec, outputs):
    return keras.Sequential([keras.Input(spec.shape), layers.Dense(5, "tanh"), layers.Dense(outputs)])


def two_inputs(spec, outputs):
    observation, action = (keras.Input(part.shape) for part in spec)
    return keras.Model([observation, action], layers.Dense(outputs)(layers.Dense(3, "tanh")(observation) * action))


def dense(spec):
    return keras.Sequential([keras.Input(spec.shape), layers.Dense(3, "tanh", kernel_regularizer="l2")])


def frozen(width=1):
    model = keras.Sequential([keras.Input([width]), layers.Dense(7), layers.BatchNormalization(), layers.Dropout(0.5)])
    model.trainable = False
    return model


def stored_arrays(folder):
    return tfrl.internal.storage.read(folder, "agent/").arrays


def learn(agent, action_space=UNIT):
    agent.observe(transitions(32, 0, action_space))
    return agent.learn()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "actions", "options", "width"),
    [
        (DQN, SIGNS, {"network": whole}, 3),
        (BootstrappedDQN, SIGNS, {"network": whole, "num_heads": 2}, 6),
        (BC, SIGNS, {"network": whole}, 3),
        (PPO, UNIT, {"actor": whole, "critic": whole, "epochs": 1}, 1),
        (SAC, UNIT, {"network": whole, "value_network": True}, 2),
        (TD3, UNIT, {"actor": whole, "critic": two_inputs, "policy_delay": 1}, 1),
    ],
)
def test_a_whole_model_is_used_as_it_is_and_is_trained_and_saved(kind, actions, options, width, tmp_path):
    agent, seen = small(kind, action_spec=actions, **options), np.float32([[-0.5], [0.25]])
    network = agent.actor if hasattr(agent, "actor") else agent.network
    kernel, bias, last, last_bias = before = network.model.get_weights()
    assert [w.shape for w in network.trainable_weights] == [(1, 5), (5,), (5, width), (width,)]
    expected = np.tanh(seen @ kernel + bias) @ last + last_bias
    np.testing.assert_allclose(np.reshape(network(seen), (2, -1)), expected, atol=1e-6)
    learn(agent, actions)
    assert not same(network.model.get_weights(), before)
    agent.save(tmp_path)
    loaded = tfrl.load(tmp_path)
    assert same(values(loaded.trainable_variables), values(agent.trainable_variables))
    np.testing.assert_array_equal(loaded.policy.network(seen), agent.policy.network(seen))


def test_a_critics_inputs_go_by_name_or_are_joined():
    def named(spec, outputs):
        inputs = [keras.Input([1], name=name) for name in ("action", "b", "a")]
        return keras.Model(
            inputs, 100 * inputs[0] + 10 * inputs[1] + layers.Dense(1, kernel_initializer="ones")(inputs[2])
        )

    def joined(spec, outputs):
        return keras.Sequential([layers.Dense(1, kernel_initializer=keras.initializers.Constant([[1], [10], [100]]))])

    for critic in (named, joined):
        agent = small(DDPG, {"a": UNIT, "b": UNIT}, critic=critic)
        found = agent.critic({"a": np.float32([[1]]), "b": np.float32([[2]])}, np.float32([[3]]))
        assert found.numpy().tolist() == [[321]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"network": keras.Sequential()}, TypeError, r"network must be a function \(spec, outputs\)"),
        ({"actor": lambda spec, outputs: None}, TypeError, "must return a Keras 3 layer or model"),
        ({"actor": lambda spec, outputs: whole(spec, 1)}, ValueError, r"must give one tensor \[B, 2\].*\(1, 1\)"),
        (
            {"critic": lambda spec, outputs: whole(spec.action, 1)},
            ValueError,
            "with any action, joined in a vector of 2",
        ),
        ({"share_encoder": True}, ValueError, "needs an encoder to share"),
        (
            {"raw_inputs": ["user"]},
            ValueError,
            r"raw_inputs has 'user', but the observation's keys are \['observation'\]",
        ),
        ({"raw_inputs": "user"}, TypeError, "must be a list"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        small_sac(**options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SAC, TD3])
def test_a_shared_encoder_learns_from_the_critics_alone_and_its_target_moves_once(kind, tmp_path):
    options = {"optimizer": "sgd", "learning_rate": 0.1, "tau": 0.25} | ({"policy_delay": 1} if kind is TD3 else {})
    agent, steps = small(kind, encoder=dense, share_encoder=True, **options), transitions(32)
    encoder, target = agent.actor.encoder, agent.target_critics[0].encoder
    assert all(critic.encoder is encoder for critic in agent.critics)
    assert agent.target_critics[1].encoder is target is not encoder
    steps = steps._replace(terminated=np.ones(32, bool))  # So that the targets are the rewards.
    agent.observe(steps)
    kernel = encoder.weights[0]
    with tf.GradientTape() as tape:
        errors = [
            critic(steps.observation, steps.action)[:, 0] - steps.reward / agent.reward_unit for critic in agent.critics
        ]
        share = 0.5 if kind is SAC else 1
        loss = share * sum(tf.reduce_mean(error**2) for error in errors) + 0.01 * tf.reduce_sum(kernel**2)
    before, gradient = kernel.numpy(), tape.gradient(loss, kernel)
    agent.train(steps)
    np.testing.assert_allclose(kernel.numpy(), before - 0.1 * gradient, atol=1e-6)
    np.testing.assert_allclose(target.weights[0].numpy(), 0.75 * before + 0.25 * kernel.numpy(), atol=1e-6)
    agent.save(tmp_path)
    loaded = tfrl.load(tmp_path)
    assert loaded.actor.encoder is loaded.critics[1].encoder
    assert same(values(loaded.learner.target_variables), values(agent.learner.target_variables))


def test_a_model_that_squashes_its_own_outputs_gets_a_warning():
    with pytest.warns(UserWarning, match="ends in tanh"):
        small(TD3, actor=lambda spec, outputs: keras.Sequential([layers.Dense(outputs, "tanh")]))


def test_ppo_shares_the_convolutions_of_an_image():
    agent = small(PPO, spaces.Box(0, 255, (4, 4, 1), np.uint8), share_encoder=True)
    assert agent.actor.encoder is agent.value.encoder
    assert len(agent.trainable_variables) == 2 + 2 * 4 + 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["alone", "inside", "in two models", "inside a shared encoder"])
def test_a_frozen_encoder_is_shared_stays_as_it_is_and_is_stored_once(form, tmp_path):
    base = frozen()

    def with_head(spec, outputs=4):
        inputs = keras.Input([1])
        return keras.Model(inputs, layers.Dense(outputs)(base(inputs / 2)))

    def critic(spec, outputs):
        inputs = [keras.Input([1]), keras.Input([1])]
        return keras.Model(inputs, layers.Dense(1)(layers.concatenate([base(inputs[0]), inputs[1]])))

    options = {
        "alone": {"encoder": lambda spec: base},
        "inside": {"encoder": lambda spec: keras.Sequential([keras.Input([1]), base, layers.Dense(4)])},
        "in two models": {"actor": with_head, "critic": critic},
        "inside a shared encoder": {"encoder": with_head, "share_encoder": True},
    }[form]
    agent, before = small_sac(**options), base.get_weights()
    learn(agent)
    assert same(base.get_weights(), before)
    seen = np.float32([[0.5]] * 8)
    assert np.ptp(agent.actor(seen, training=True), axis=0).max() < 1e-6  # No dropout.
    agent.save(tmp_path / "first")
    tfrl.load(tmp_path / "first").save(tmp_path / "second")
    for folder in ("first", "second"):
        assert sum(np.array_equal(x, before[0]) for x in stored_arrays(tmp_path / folder).values()) == 1
    for other in (tfrl.load(tmp_path / "second"), copy.deepcopy(agent)):
        networks = [other.actor, *other.critics, *other.target_critics]
        assert len({id(w) for network in networks for w in network.weights if w.shape == (1, 7)}) == 1
        assert same(values(other.trainable_variables), values(agent.trainable_variables))
        np.testing.assert_array_equal(other.policy.act(seen), agent.policy.act(seen))


@pytest.mark.parametrize("first", [frozen, lambda: layers.Normalization(mean=100, variance=4)])
def test_a_layer_that_was_fitted_to_raw_numbers_gets_them_and_other_leaves_are_standardised(first):
    fitted = first()

    def encoder(spec):
        inputs = {key: keras.Input([1], name=key) for key in spec}
        halved = layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.5))
        return keras.Model(inputs, [fitted(inputs["sensor"] + 0), fitted(halved(inputs["price"]))])

    agent, steps = (
        small_dqn({"sensor": UNIT, "price": UNIT}, encoder=encoder, hidden_sizes=()),
        transitions(2, 0, SIGNS),
    )
    seen = {"sensor": np.float32([[98], [102]]), "price": np.float32([[500], [700]])}
    agent.observe(steps._replace(observation=seen, next_observation=seen))
    np.testing.assert_allclose(
        agent.network.features(seen),
        np.hstack([fitted(seen["sensor"]), fitted(np.float32([[-0.5], [0.5]]))]),
        rtol=1e-6,
    )


@pytest.mark.parametrize("was", [False, True])
def test_a_change_of_trainable_is_refused_and_undone(was, tmp_path):
    def encoder(spec):
        model = dense(spec)
        model.trainable = was
        return model

    agent = small_dqn(encoder=encoder)
    agent.observe(steps := transitions(32, 0, SIGNS))
    for call in (agent.learn, lambda: agent.train(steps), lambda: agent.save(tmp_path)):
        agent.network.encoder.layers[0].trainable = not was
        with pytest.raises(ValueError, match=r"trainable was changed for '.*kernel'.*build a new agent"):
            call()
    agent.save(tmp_path)
    assert len(tfrl.load(tmp_path).trainable_variables) == 4 + 2 * was


class Parity(gymnasium.Env):
    """The right action is the id's last bit."""

    observation_space, action_space = IDS, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.id = self.np_random.integers(20, size=1)
        return self.id, {}

    def step(self, action):
        return self.id, float(action == self.id[0] % 2), True, False, {}


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(20, 4)

    def call(self, ids):
        return self.table(tf.cast(tf.reshape(ids, [-1]), tf.int32))


def embedding(*first, rows=20):
    return keras.Sequential([*first, layers.Embedding(rows, 4), layers.Flatten()])


@pytest.mark.slow
def test_ppo_learns_from_embedded_ids():
    agent = small(
        PPO, IDS, Parity.action_space, encoder=lambda spec: embedding(), rollout_steps=128, learning_rate=0.01
    )
    tfrl.train(agent, Parity(), 1500, progress=False)
    assert agent.policy.act(np.arange(20)[:, None]).tolist() == [0, 1] * 10


@pytest.mark.parametrize("space", [IDS, spaces.Discrete(20), spaces.Box(0, 19, (1,), np.float32)], ids=str)
@pytest.mark.parametrize(
    "encoder",
    [
        lambda spec: embedding(keras.Input(spec.shape, dtype="int32")),
        lambda spec: embedding(keras.Input(spec.shape)),
        lambda spec: embedding(),
        lambda spec: Subclassed(),
    ],
    ids=["integer input", "float input", "no input", "subclass"],
)
def test_ids_reach_an_embedding_as_they_are(space, encoder, tmp_path):
    agent = small_dqn(space, encoder=encoder, hidden_sizes=())
    ids = np.array([3, 19]).reshape(2, *space.shape).astype(space.dtype)
    agent.observe(transitions(2, 0, SIGNS)._replace(observation=ids, next_observation=ids))
    agent.save(tmp_path)
    for one in (agent, tfrl.load(tmp_path, **({"encoder": encoder} if isinstance(encoder(IDS), Subclassed) else {}))):
        np.testing.assert_array_equal(one.network.features(ids), agent.network.encoder.get_weights()[0][[3, 19]])


def test_raw_inputs_and_integer_inputs_skip_the_preprocessing():
    spec = {"shop": {"size": UNIT, "kind": SIGNS}, "day": spaces.Discrete(7), "hour": IDS, "price": UNIT}

    def encoder(given):
        inputs = tf.nest.map_structure(lambda x: keras.Input(x.shape), given) | {
            "hour": keras.Input([1], dtype="int64")
        }
        return keras.Model(inputs, tf.nest.map_structure(lambda x: keras.ops.cast(x, "float32") + 0, inputs))

    agent = small_dqn(spec, encoder=encoder, raw_inputs=["shop"], hidden_sizes=())
    seen = {
        "shop": {"size": [[40.0], [60.0]], "kind": [-1, 1]},
        "day": [0, 6],
        "hour": [[9], [17]],
        "price": [[2.0], [4.0]],
    }
    agent.observe(transitions(2, 0, SIGNS)._replace(observation=seen, next_observation=seen))
    features = agent.network.features(agent.policy.observation_schema.tensors(seen, "test"))
    np.testing.assert_allclose(features, [[1, 0, 0, 0, 0, 0, 0, 9, -1, -1, 40], [0, 0, 0, 0, 0, 0, 1, 17, 1, 1, 60]])


@pytest.mark.slow
def test_an_id_beyond_the_embedding_is_an_error_wherever_it_comes_in(tmp_path):
    agent, steps = small_dqn(IDS, encoder=lambda spec: embedding(rows=10)), transitions(2, 0, SIGNS)
    good, message = np.array([[0], [9]]), r"an id from 0 to 9, since it goes into an Embedding with 10 rows"
    steps = steps._replace(observation=good, next_observation=good)
    for call in [
        lambda: agent.policy.act([10]),
        lambda: agent.collect_policy.distribution([[-1]]),
        lambda: agent.observe(steps._replace(next_observation=good + 1)),
        lambda: agent.train(steps._replace(observation=good + 1)),
        lambda: tfrl.train(agent, Spaces(spaces.Box(10, 19, (1,), np.int64), SIGNS), 5, progress=False),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

    class Beyond(tfrl.envs.TFEnv):
        observation_spec, action_spec = IDS, SIGNS

        def reset(self, num_envs, seed):
            return (), tf.fill([num_envs, 1], 9)

        def step(self, state, actions, seed):
            return (), tf.fill([1, 1], 10), tf.zeros(1), tf.zeros(1, tf.bool)

    with pytest.raises(ValueError, match="an id beyond its Embedding"):
        tfrl.train(agent, Beyond(), 5, progress=False)
    assert (int(agent.env_steps), int(agent.learner.step)) == (0, 0)
    tfrl.export(agent.policy, tmp_path / "served")
    serve = (model := tf.saved_model.load(str(tmp_path / "served"))).signatures["serving_default"]
    assert model
    np.testing.assert_array_equal(serve(observation=good)["action"], agent.policy.act(good))
    with pytest.raises(tf.errors.InvalidArgumentError, match="beyond its Embedding"):
        serve(observation=good + 1)


def test_only_the_entries_that_are_embedded_unclipped_have_a_limit():
    def encoder(spec):
        inputs = keras.Input([3])
        ids = inputs[:, 0], keras.ops.minimum(inputs[:, 1], 4)
        return keras.Model(inputs, [*(layers.Embedding(5, 2)(x) for x in ids), inputs[:, 2:]])

    agent = small_dqn(tf.TensorSpec([3]), encoder=encoder)
    assert agent.policy.act([4, 900, -700]) in (-1, 0, 1)
    with pytest.raises(ValueError, match=r"is 5.0 at index \[0\], but must be an id from 0 to 4"):
        agent.policy.act([5, 0, 0])


def test_a_string_reaches_an_embedding_as_its_position():
    agent = small_dqn(CategoricalSpec(["a", "b"]), encoder=lambda spec: embedding(rows=2), hidden_sizes=())
    np.testing.assert_array_equal(
        agent.network.features(tf.constant(["b"])), agent.network.encoder.get_weights()[0][1:]
    )
    with pytest.raises(ValueError, match="is c, but must be among the first 2 values of its spec"):
        agent.policy.act("c")


def test_an_encoder_that_is_thawed_in_a_new_agent_gets_the_inputs_that_it_had(tmp_path):
    base = keras.Sequential([keras.Input([1]), layers.Dense(4, "tanh")])
    base.trainable = False
    old, steps = small_sac(encoder=lambda spec: base), transitions(8)
    old.observe(steps._replace(observation=steps.observation / 50 + 1))
    new = small_sac(encoder=lambda spec: keras.Sequential([keras.Input([1]), layers.Dense(4, "tanh")]))
    before = new.policy.act(steps.observation)
    new.actor.set_weights(old.actor.get_weights())
    new.save(tmp_path)
    for agent in (new, tfrl.load(tmp_path)):
        np.testing.assert_allclose(agent.policy.act(steps.observation), old.policy.act(steps.observation), atol=1e-6)
    assert not np.allclose(before, new.policy.act(steps.observation))


def test_a_normalization_layer_follows_set_weights_after_compiling():
    def adapted(mean):
        def encoder(spec):
            (layer := layers.Normalization()).adapt(np.float32([[mean - 1], [mean + 1]]))
            return layer

        return small_sac(encoder=encoder)

    taught, other = adapted(5), adapted(-5)
    before = other.policy.act([5.5])
    other.actor.set_weights(taught.actor.get_weights())
    assert before != other.policy.act([5.5]) == taught.policy.act([5.5])


def test_a_save_keeps_one_frozen_weight_and_an_adapted_vocabulary(tmp_path):
    def encoder(spec):
        (lookup := layers.IntegerLookup()).adapt(np.array([700, 700, 900]))
        model = keras.Sequential([keras.Input((), dtype="int64"), lookup, layers.Embedding(3, 2), layers.Dense(2)])
        model.layers[-1].kernel.trainable = False
        return model

    (agent := small_sac(tf.TensorSpec((), tf.int64), encoder=encoder, jit_compile=False)).save(tmp_path)
    loaded, ids = tfrl.load(tmp_path), tf.constant([700, 900, 5], tf.int64)
    assert len(loaded.trainable_variables) == len(agent.trainable_variables)
    for found in (loaded.policy(ids), loaded.policy.to_keras()(ids)):
        np.testing.assert_allclose(found, agent.policy(ids), atol=1e-6)


def test_a_subclass_may_join_an_embedding_of_a_category_with_numbers():
    class Joining(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.join = layers.Embedding(20, 4), layers.Concatenate()

        def call(self, x):
            return self.join([self.table(x["id"]), x["size"]])

    agent = small_dqn({"id": spaces.Discrete(20), "size": UNIT}, encoder=lambda spec: Joining(), hidden_sizes=())
    found = agent.network.features({"id": np.array([7]), "size": np.float32([[0.5]])})
    np.testing.assert_array_equal(found[0], [*agent.network.encoder.get_weights()[0][7], 0.5])
