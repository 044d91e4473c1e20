"""The ways in and out, which all bandits share."""

import threading

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.bandits.problems import ARMS, MASKED, build, chances, contexts, ridge, rows, snapshot
from tfrl.specs import BoundedTensorSpec, CategoricalSpec


def trajectory(features, actions, rewards):
    kinds = np.random.default_rng(0).integers(3, size=np.shape(rewards))
    return tfrl.Trajectory(kinds, features, actions, (), kinds, rewards, np.zeros(np.shape(rewards)))


@pytest.mark.slow
def test_the_tf_agents_way_with_integers_as_numbers():
    specs = tf.TensorSpec([5], tf.int32), BoundedTensorSpec((), tf.int32, 0, 8)
    bandit = tfrl.bandits.LinUCB(*specs, seed=0)
    buffer = tfrl.buffers.TFUniformReplayBuffer(bandit.collect_data_spec, batch_size=1, max_length=40, seed=0)
    features = np.random.default_rng(0).integers(-7, 8, (40, 5))
    rewards = features @ np.arange(5.0)
    for context, reward in zip(features, rewards, strict=True):
        buffer.add_batch(trajectory(context[None, None], [[7]], [[reward]]))
    assert bandit.train(buffer.gather_all()).loss == pytest.approx(np.mean(rewards**2))
    np.testing.assert_allclose(bandit.predict(features[0])[7], ridge(features, rewards, features[:1], scaled=4)[0])
    assert bandit.train(buffer.get_next(32)[0])["loss"] < 0.01 * np.mean(rewards**2)
    assert int(bandit.env_steps) == 72 and bandit.choose(features[0]).action.dtype == np.int32


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3, 20, 300])
def test_the_loss_is_of_the_predictions_before_learning_also_for_an_arm_never_pulled(size):
    bandit = build("LinUCB")
    features, actions, rewards = rows(12 * size)
    for batch in np.split(np.argsort(actions), 12):
        before = bandit.predict(features[batch])[np.arange(size), actions[batch]]
        loss = bandit.train(trajectory(features[batch], actions[batch], rewards[batch])).loss
        assert loss == pytest.approx(np.mean((rewards[batch] - before) ** 2))


@pytest.mark.slow
def test_train_in_a_graph_equals_update_and_reports_bad_values_later():
    features, actions, rewards = rows(300)
    bandit, twin = build("LinUCB"), build("LinUCB")
    signature = [tf.TensorSpec([2, None, 3]), tf.TensorSpec([2, None], tf.int64), tf.TensorSpec([2, None], tf.float64)]

    @tf.function(input_signature=signature)
    def step(features, actions, rewards):
        loss = bandit.train(tfrl.Transition(features, actions, rewards, (), (), ())).loss
        return loss, bandit.greedy_policy(features[0])

    batch = features.reshape(2, 150, 3), actions.reshape(2, 150), rewards.reshape(2, 150)
    loss, chosen = step(*batch)
    assert float(loss) == pytest.approx(twin.train(trajectory(*batch)).loss)
    np.testing.assert_array_equal(chosen[:8], twin.predict(features[:8]).argmax(axis=1))
    learnt = snapshot(bandit._model)
    assert learnt == snapshot(twin._model)

    for wrong, error in [
        ((batch[0], batch[1] + 1, batch[2]), ValueError),
        ((*batch[:2], batch[2] * np.nan), FloatingPointError),
    ]:
        assert np.isnan(step(*wrong)[0])
        with pytest.raises(error, match=r"inside a tf\.function"):
            bandit.choose(features[0])
        assert snapshot(bandit._model) == learnt


@pytest.mark.slow
def test_a_graph_traced_before_add_arms_is_refused_and_a_new_one_works():
    bandit, batch = build("BernoulliThompson"), trajectory(tf.zeros([1, 0]), tf.constant([0]), tf.constant([1.0]))
    train, act = tf.function(lambda: bandit.train(batch).loss), tf.function(lambda: bandit.policy(tf.zeros([1, 0])))
    bandit.add_arms(0)
    assert float(train()) == 0.25 and act().shape == (1,)
    bandit.add_arms(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="before add_arms"):
        act()
    assert np.isnan(train()) and int(bandit.env_steps) == 1
    with pytest.raises(ValueError, match="before add_arms"):
        bandit.predict()
    assert float(tf.function(lambda: bandit.train(batch).loss)()) == pytest.approx(1 / 9)
    assert bandit.predict().tolist() == [0.75] + [0.5] * ARMS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "BernoulliThompson"])
def test_a_frame_may_hold_vectors_and_masks_as_lists(name):
    bandit = build(name, MASKED, action_mask="legal")
    frame = pd.DataFrame({"x": list(contexts(2)), "legal": np.eye(ARMS, dtype=bool)[[3, 1]].tolist(), "id": ["a", "b"]})
    assert bandit.choose(frame).action.tolist() == [3, 1]
    assert bandit.choose(frame.iloc[1]) == (1, 1)
    frame["legal"] = [[True], [True, False]]
    with pytest.raises(ValueError, match=r"row 1, the column 'legal' .* a list of shape \(1,\)"):
        bandit.choose(frame)


@pytest.mark.slow
def test_names_go_in_and_out():
    spec = {"age": tf.TensorSpec(()), "country": CategoricalSpec(["PT", "NA", "007"])}
    bandit = build("LinUCB", spec, CategoricalSpec(["sku-17", "sku-3"]), exploration=0)
    log = pd.DataFrame({"country": ["PT", "NA"] * 20, "age": 31, "item": ["sku-17", "sku-17", "sku-3", "sku-3"] * 10})
    bandit.update(log, log["item"], [1, 0, 0, 1] * 10)
    assert bandit.choose({"age": 31, "country": "PT"}) == ("sku-17", 1)
    assert bandit.choose(log.iloc[1]) == ("sku-3", 1)
    assert bandit.choose({"age": 31, "country": "unheard of"}).probability == 0.5
    assert np.exp(bandit.policy.log_prob(log[:2], ["sku-3", "sku-3"])).tolist() == [0, 1]
    inside = tf.function(bandit.policy)({"age": tf.constant([31.0]), "country": tf.constant(["NA"])})
    assert inside.numpy().tolist() == [b"sku-3"]

    with pytest.raises(ValueError, match="'action' holds sku-9"):
        bandit.update(log[:1], ["sku-9"], [1])
    for wrong, message in [(2, "have names"), ("sku-9", "have names"), (["sku-3"], "distinct"), ([9], "all strings")]:
        with pytest.raises((TypeError, ValueError), match=message):
            bandit.add_arms(wrong)
    bandit.add_arms(["sku-9"])
    bandit.update(log, ["sku-9"] * 40, [5] * 40)
    assert bandit.choose(log.iloc[0]).action == "sku-9"


@pytest.mark.parametrize(
    ("spec", "arms"),
    [(spaces.Discrete(3, start=-1), [-1, 0, 1]), (CategoricalSpec([2**60 + 1, 5, 7]), [2**60 + 1, 5, 7])],
)
def test_arms_keep_their_own_numbers(spec, arms):
    bandit = tfrl.bandits.BernoulliThompson(spec, exploration=0)
    bandit.update(None, arms, [1, 0, 0.5])
    np.testing.assert_allclose(bandit.predict(), [2 / 3, 1 / 3, 1 / 2])
    assert bandit.choose() == (arms[0], 1)


def test_bernoulli_thompson_only_counts_the_rows_of_its_contexts():
    bandit = build("BernoulliThompson")
    for one in (None, np.zeros(7), {"age": 3, "tags": [1, 2]}):
        assert bandit.choose(one).action.shape == ()
    for two in (np.empty((2, 0)), pd.DataFrame({"name": ["a", "b"]}), {"age": [3, 4], "tags": np.zeros((2, 5))}):
        assert bandit.choose(two).action.shape == (2,)
    with pytest.raises(ValueError, match=r"'reward' is 1\.5 in row 1, but BernoulliThompson takes rewards from 0 to 1"):
        bandit.update(None, [0, 1], [1, 1.5])
    assert int(bandit.env_steps) == 0


def test_few_programs_serve_every_batch_size():
    bandit = build("LinUCB")
    for size in range(301):
        features, actions, rewards = rows(size)
        bandit.update(features, actions[:, None], rewards[:, None])
    assert int(bandit.env_steps) == sum(range(301)) and len(bandit.intake._take._traces) == 3
    for size in (0, 1, 1000, 1024, 200_000):
        assert bandit.choose(contexts(size)).action.shape == (size,)
    assert len(bandit.policy._draw._traces) == 2


def test_updates_from_several_threads_all_count():
    bandit, twin, batches = build("LinUCB"), build("LinUCB"), [rows(600, seed) for seed in range(6)]
    threads = [threading.Thread(target=bandit.update, args=batch) for batch in batches]
    for thread, batch in zip(threads, batches, strict=True):
        thread.start()
        twin.update(*batch)
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(bandit.predict(contexts(8)), twin.predict(contexts(8)))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["plain graph", "eager"])
def test_runs_without_xla(mode):
    bandit, twin = build("LinearThompson", jit_compile=False), build("LinearThompson")
    twin.update(*rows(10))
    expected = chances(twin.policy, contexts(8))
    tf.config.run_functions_eagerly(mode == "eager")
    try:
        bandit.update(*rows(10))
        np.testing.assert_allclose(chances(bandit.policy, contexts(8)), expected, atol=1e-9)
        assert 0 < bandit.choose(contexts(1)[0]).probability < 1
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.choose({"x": np.zeros(4), "legal": [1] * 4}), r"'observation.x' has shape \(4,\)"),
        (lambda b: b.choose({"x": [0, np.inf, 0], "legal": [1] * 4}), "'observation.x' is inf"),
        (lambda b: b.choose({"x": [0, 0, 0], "legal": [1, np.nan, 1, 1]}), "'observation.legal' is nan"),
        (lambda b: b.choose({"x": np.zeros(3)}), "'observation.legal' is missing"),
        (lambda b: b.choose({"x": np.zeros((2, 3)), "legal": [1] * 4}), r"'observation.legal' has shape \(4,\)"),
        (lambda b: b.choose({"x": np.zeros((2, 3)), "legal": [[1] * 4, [0] * 4]}), "allows no arm in row 1"),
        (lambda b: b.update({"x": np.zeros((2, 3))}, [0, 1], [1]), r"'reward' has shape \(1,\)"),
        (lambda b: b.update({"x": np.zeros((2, 4))}, [0, 1], [1, 1]), r"'observation.x' has shape \(2, 4\)"),
        (lambda b: b.update({"x": [0, np.inf, 0]}, 0, 1), "'observation.x' is inf"),
        (lambda b: b.update({"x": np.zeros(3)}, 0, 1e200), "'reward' reaches 1e"),
        (lambda b: b.train(trajectory({"x": np.zeros((1, 0, 3))}, [[]], [[]])), "the batch is empty"),
        (lambda b: b.train((1, 2)), "expected a tfrl.Trajectory"),
        (lambda b: b.add_arms(["a"]), "numbered, so give a count"),
        (lambda b: b.add_arms(2), "min_probability is 0.2, but with 6 arms"),
        (lambda b: tf.function(b.choose, autograph=False)(tf.zeros(3)), "compiled already"),
        (lambda _: tfrl.bandits.LinUCB(3, 4, action_mask="legal"), "must be a dict such as"),
        (lambda _: tfrl.bandits.LinUCB(MASKED, 4, arm_features="x"), "arm_features is 'x'"),
        (lambda _: tfrl.bandits.LinUCB(3, spaces.Box(0, 1)), "takes discrete actions.*SAC"),
        (lambda _: tfrl.bandits.LinUCB(3, 0), "number of arms must be an integer of at least 1"),
        (lambda _: tfrl.bandits.LinUCB(tf.TensorSpec((), tf.string), 2), "free text"),
    ],
)
def test_a_refused_call_names_the_cause_and_changes_nothing(call, message):
    bandit = build("LinUCB", MASKED, action_mask="legal", min_probability=0.2)
    before = snapshot(bandit)
    with pytest.raises((TypeError, ValueError), match=message):
        call(bandit)
    assert snapshot(bandit) == before and bandit.action_spec.maximum == ARMS - 1


def test_one_plain_row_gives_what_any_other_form_does():
    arms, rng = tfrl.specs.DiscreteSpec((), tf.int64, -1, 1), np.random.default_rng(0)
    quick, usual = (tfrl.bandits.LinUCB(2, arms, seed=0, min_probability=0.1) for _ in range(2))
    for i, context in enumerate(rng.normal(size=(30, 2))):
        context = [context, np.float32(context), context[None]][i % 3]
        np.testing.assert_equal(decision := quick.choose(context), usual.choose(context.tolist()))
        reward = decision.action * context.sum()
        assert quick.inputs.one_row.outcome(context, decision.action, reward)
        quick.update(context, decision.action, reward)
        usual.update(context.tolist(), decision.action, reward)
    np.testing.assert_array_equal(quick.predict(np.eye(2)), usual.predict(np.eye(2)))
    np.testing.assert_equal(quick.ledger.to_arrays(), usual.ledger.to_arrays())
    good = np.ones(2)
    for wrong in [(good, 2, 1), (good, 0.5, 1), (good, 0, np.nan), (good * np.inf, 0, 1), (good * 1e300, 0, 1)]:
        with pytest.raises(ValueError, match="update"):
            quick.update(*wrong)
    assert int(quick.env_steps) == 30
