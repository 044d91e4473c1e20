"""Agents and policies that were loaded, copied or forked: what they keep, and that their draws are their own."""

import copy
import functools
import json
import os
import pickle
import signal

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import build, contexts, rows, snapshot
from tests.probes import SIGNS, UNIT, same, small, small_dqn, transitions, values
from tests.saving import kinds
from tfrl.policies import NetworkPolicy, UniformPolicy, categorical
from tfrl.specs import CategoricalSpec
from tfrl.testing import Match

ZEROS = np.zeros((64, 1), np.float32)
each_way = pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


@pytest.fixture(params=["bandit", "deep"])
def agent(request):
    return build("LinUCB", 1) if request.param == "bandit" else small_dqn()


def draws(policy):
    return tuple(policy.choose(ZEROS).action)


@pytest.mark.slow
def test_each_load_draws_afresh_in_every_way_of_asking(agent, tmp_path):
    agent.save(tmp_path)
    ways = [draws, lambda p: tuple(p.act(ZEROS)), lambda p: tuple(p(ZEROS).numpy())]
    for way in [*ways, lambda p: tuple(tf.function(p.__call__)(ZEROS).numpy())]:
        assert len({way(one.collect_policy) for one in (tfrl.load(tmp_path), tfrl.load(tmp_path))}) == 2


@pytest.mark.slow
def test_arms_come_as_often_as_the_logged_probability_says(tmp_path):
    build("BernoulliThompson", action_spec=2).save(tmp_path)
    actions, probabilities = np.transpose([tfrl.load(tmp_path).choose() for _ in range(40)])
    assert probabilities == pytest.approx(0.5) and 4 < actions.sum() < 36  # Fails by chance twice in ten million.


@pytest.mark.slow
def test_exact_restores_the_draws_even_of_an_agent_that_was_itself_loaded(agent, tmp_path):
    for _ in range(2):
        agent.save(tmp_path)
        assert draws(tfrl.load(tmp_path, exact=True).collect_policy) == draws(agent.collect_policy)
        agent = tfrl.load(tmp_path)
    with pytest.raises(ValueError, match="one of the two"):
        tfrl.load(tmp_path, exact=True, seed=1)


@pytest.mark.slow
def test_training_and_a_seeded_collection_are_the_same_after_each_load(tmp_path):
    build("LinearThompson", UNIT, SIGNS).save(tmp_path)
    loaded = [tfrl.load(tmp_path) for _ in range(2)]
    for one in loaded:
        tfrl.train(one, Match(SIGNS), 30, progress=False)
    assert snapshot(loaded[0]) == snapshot(loaded[1])
    first, second = (tfrl.logs.collect(one.policy, Match(SIGNS), 30, seed=0) for one in loaded)
    np.testing.assert_array_equal(first.actions, second.actions)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_draw_afresh(agent, tmp_path):
    draws(agent.collect_policy)  # A child can only run what has been compiled.
    for worker in range(2):
        if not (child := os.fork()):
            try:
                signal.alarm(60)
                (tmp_path / str(worker)).write_text(json.dumps(list(map(int, draws(agent.collect_policy)))))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    found = [tuple(json.loads((tmp_path / str(worker)).read_text())) for worker in range(2)]
    assert len({*found, draws(agent.collect_policy)}) == 3


@pytest.mark.slow
@each_way
def test_a_copied_bandit_has_learnt_the_same_and_goes_its_own_way(duplicate):
    bandit = build("NeuralLinear")
    bandit.update(*rows(100))
    twin = duplicate(bandit)
    twin.update(*rows(50, seed=1))
    assert (int(bandit.env_steps), int(twin.env_steps)) == (100, 150)
    bandit.update(*rows(50, seed=1))
    np.testing.assert_array_equal(twin.predict(contexts(4)), bandit.predict(contexts(4)))
    assert not np.array_equal(*(duplicate(bandit).choose(contexts(200)).action for _ in range(2)))


@pytest.mark.slow
@each_way
def test_a_copied_agent_learns_as_the_original_and_a_copied_policy_is_a_snapshot(duplicate):
    agent = small_dqn(activation=tf.square)  # No save could hold this function.
    agent.observe(transitions(20, action_space=SIGNS))
    twin, policy, before = duplicate(agent), duplicate(agent.policy), agent.network(ZEROS)
    assert twin.learn(3) == agent.learn(3) and same(*(values(x.trainable_variables) for x in (twin, agent)))
    np.testing.assert_array_equal(policy.network(ZEROS), before)
    assert len(pickle.dumps(agent.policy)) < len(pickle.dumps(agent))


def test_a_deep_copy_takes_lambdas_and_any_policy_of_an_agent():
    agent = small(tfrl.agents.BootstrappedDQN, UNIT, SIGNS, encoder=lambda _: keras.layers.Lambda(lambda x: 9 * x))
    seen = np.linspace(-1, 1, 16)[:, None]
    np.testing.assert_array_equal(copy.deepcopy(agent.head_policy(3)).act(seen), agent.head_policy(3).act(seen))


@each_way
def test_so_are_policies_without_an_agent(duplicate):
    head = functools.partial(categorical, action_spec=SIGNS)
    for policy in (UniformPolicy(UNIT, SIGNS, seed=0), NetworkPolicy(tfrl.networks.Network(UNIT, 3), head, SIGNS)):
        draws(policy)
        first, second = duplicate(policy), duplicate(policy)
        np.testing.assert_array_equal(first.log_prob(ZEROS, [1] * 64), policy.log_prob(ZEROS, [1] * 64))
        assert draws(first) != draws(second)


def test_a_checkpoint_for_arms_in_another_order_is_refused(tmp_path):
    first, second = (build("BernoulliThompson", action_spec=CategoricalSpec(list(names))) for names in ("ab", "ba"))
    first.update(None, "a", 1)
    with pytest.raises(ValueError, match=r"other values for 'action', or has them in another order"):
        tf.train.Checkpoint(x=second).restore(tf.train.Checkpoint(x=first).save(tmp_path / "x"))
    assert second.predict().tolist() == [0.5, 0.5]


def test_a_checkpoint_for_items_with_other_features_is_refused(tmp_path):
    tables = kinds.CATALOG, kinds.CATALOG.copy(), kinds.CATALOG.assign(price=[5, None, 13])
    first, second, dearer = (tfrl.bandits.CatalogBandit(1, items, table_size=64) for items in tables)
    first.update(ZEROS[:2], kinds.CATALOG.index[:2], [1, 0])
    path = tf.train.Checkpoint(x=first).save(tmp_path / "x")
    tf.train.Checkpoint(x=second).restore(path).assert_consumed()
    np.testing.assert_array_equal(second.predict(ZEROS), first.predict(ZEROS))
    with pytest.raises(ValueError, match="items have other features"):
        tf.train.Checkpoint(x=dearer).restore(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LinUCB", "NeuralLinear", "CatalogBandit"])
def test_a_bandit_with_items_and_a_gained_feature_can_be_part_of_a_users_own_saved_model(name, tmp_path):
    items = kinds.CATALOG[["price"]]
    module, bandit = tf.Module(), getattr(tfrl.bandits, name)({"x": tf.TensorSpec(())}, items, seed=0)
    bandit.update(pd.DataFrame({"x": [1, None, 3]}), items.index, [1, 0, 0])
    bandit.remove_arms(items.index[:1])
    module.policy, seen = bandit.policy, np.float32([1, 2])
    module.chances = tf.function(
        lambda x: module.policy.distribution({"x": x}).probs_parameter(), input_signature=[tf.TensorSpec([None])]
    )
    tf.saved_model.save(module, tmp_path)
    expected = bandit.policy.distribution({"x": seen}).probs_parameter()
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.chances(seen), expected, rtol=1e-5)


def test_a_policy_can_be_part_of_a_users_own_saved_model(agent, tmp_path):
    module = tf.Module()
    module.policy = agent.collect_policy
    module.act = tf.function(lambda x: module.policy(x), input_signature=[tf.TensorSpec([None, 1])])
    tf.saved_model.save(module, tmp_path)
    assert tuple(tf.saved_model.load(tmp_path).act(ZEROS).numpy()) == tuple(module.act(ZEROS).numpy())
