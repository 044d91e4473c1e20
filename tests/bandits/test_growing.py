"""Adding arms, and sweeping options, for as long as a process lives."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.bandits.problems import ARMS, FEATURES, NAMES, build, chances, contexts, rows, snapshot
from tests.probes import SIGNS, UNIT, small, transitions
from tfrl.internal.runtime import programs


@pytest.mark.slow
def test_a_thousand_additions_compile_only_when_the_room_doubles():
    bandit, compiled = build("LinUCB", action_spec=513), []
    for arm in range(513, 1513):
        bandit.add_arms(1)
        assert bandit.choose(contexts(1)[0]).action <= arm
        bandit.update(contexts(1)[0], arm, 1.0)
        compiled.append(len(programs._shared))
    assert compiled[1] == compiled[510] < compiled[515] == compiled[-1]


def spec(arms):
    return {"x": tf.TensorSpec([FEATURES]), "items": tf.TensorSpec([arms, 2]), "legal": tf.TensorSpec([arms], tf.bool)}


def visits(count, arms):
    items = np.random.default_rng(0).normal(size=(6, count, 2)).swapaxes(0, 1)[:, :arms]
    return {"x": contexts(count), "items": items, "legal": np.tile(np.arange(arms) != 1, (count, 1))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shared"), [*((name, False) for name in NAMES if name != "NeuralLinear"), ("SquareCB", True)]
)
def test_a_grown_bandit_is_one_that_had_all_its_arms_from_the_start(name, shared, tmp_path):
    options = {"action_mask": "legal", "min_probability": 0.01} | ({"arm_features": "items"} if shared else {})

    def seen(count, arms):
        return visits(count, arms) | ({} if shared else {"items": visits(count, 1)["items"]})

    grown, whole = (
        build(name, spec(k) | ({} if shared else {"items": spec(1)["items"]}), k, **options) for k in (4, 6)
    )
    _, actions, rewards = rows(200)
    whole.update(seen(200, 6), actions, rewards)
    grown.update(seen(200, 4), actions, rewards)
    grown.add_arms(1)
    grown.choose(seen(8, 5))
    grown.add_arms(1)
    for bandit in (grown, whole):
        bandit.update(seen(8, 6), [5, 4] * 4, [1, 0] * 4)
    np.testing.assert_allclose(grown.predict(seen(8, 6)), whole.predict(seen(8, 6)), atol=1e-9)
    np.testing.assert_allclose(chances(grown.policy, seen(8, 6)), chances(whole.policy, seen(8, 6)), atol=1e-9)
    decision = grown.choose(seen(8, 6))
    np.testing.assert_allclose(decision.probability, np.exp(whole.policy.log_prob(seen(8, 6), decision.action)), 1e-6)
    grown.save(tmp_path)
    assert snapshot(tfrl.load(tmp_path)) == snapshot(grown)


@pytest.mark.slow
def test_a_grown_bandit_simulates_and_exports_without_its_spare_room(tmp_path):
    bandit = build("LinearThompson", spec(ARMS), action_mask="legal", arm_features="items")
    bandit.add_arms(1)
    seen = {name: np.asarray(x, spec(5)[name].dtype.as_numpy_dtype) for name, x in visits(50, 5).items()}
    tfrl.export(bandit.policy, tmp_path / "1")
    model = tf.saved_model.load(tmp_path / "1")
    served = model.signatures["serving_default"](**seen)
    assert set(served["action"].numpy()) <= {0, 2, 3, 4}
    np.testing.assert_allclose(served["probability"], np.exp(bandit.policy.log_prob(seen, served["action"])), 1e-9)
    table = tfrl.envs.TableBandit(seen, seen["items"][..., 0], seed=0, action_mask="legal")
    assert tfrl.train(bandit, table, 200, progress=False).regret[-1] < 0.2 * 200 * table.uniform_regret


@pytest.mark.slow
@pytest.mark.parametrize(("arms", "optimizer"), [(3, "adam"), (256, "adam"), (3, "rmsprop")])
def test_the_optimisers_state_stays_with_its_weights(arms, optimizer):
    """With no rows for the new arm, the old ones must go on as if it weren't there."""
    options = {"hidden_sizes": (32,), "optimizer": optimizer, "learning_rate": 0.01}
    grown, plain = (build("NeuralLinear", action_spec=arms, **options) for _ in range(2))
    for seed in range(2):
        features, actions, rewards = rows(64, seed)
        for bandit in (grown, plain):
            bandit.update(features, actions % 3, rewards)
        grown.add_arms(1)
    np.testing.assert_allclose(grown.predict(contexts(8))[:, :3], plain.predict(contexts(8))[:, :3], atol=1e-4)


def test_a_checkpoint_of_a_grown_bandit_says_what_it_needs(tmp_path):
    grown, twin, whole = (build("BernoulliThompson", action_spec=arms) for arms in (3, 4, 5))
    grown.add_arms(2)
    grown.update(None, 4, 1)
    path = tf.train.Checkpoint(x=grown).save(tmp_path / "x")
    with pytest.raises(ValueError, match="Build this one with fewer, and call add_arms"):
        tf.train.Checkpoint(x=whole).restore(path)
    twin.add_arms(1)
    tf.train.Checkpoint(x=twin).restore(path).assert_consumed()
    assert twin.predict() == pytest.approx([1 / 2] * 4 + [2 / 3])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_sweep_over_a_bandits_numbers_compiles_once(name):
    compiled, found = [], []
    for x in (0.3, 0.6):
        options = {"epsilon" if name == "EpsilonGreedy" else "exploration": x, "min_probability": x / 100}
        bandit = build(name, regularization=x, forgetting=x, **options)
        bandit.update(*rows(20))
        found.append(chances(bandit.policy, contexts(1)))
        compiled.append(len(programs._shared))
    assert compiled[0] == compiled[1] and not np.allclose(*found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "actions", "names"),
    [
        ("CQL", SIGNS, "huber_delta epsilon_end conservative_weight max_grad_norm priority_exponent"),
        ("TD3BC", UNIT, "action_noise target_noise target_noise_clip value_weight importance_exponent"),
        ("SAC", UNIT, "alpha"),
        ("PPO", UNIT, "clip_range value_clip_range entropy_coef value_coef gae_lambda"),
    ],
)
def test_so_does_one_over_a_deep_agents(kind, actions, names):
    compiled, losses = [], []
    for x in (0.3, 0.6):
        options = dict.fromkeys(names.split(), x) | ({"prioritized": True} if "exponent" in names else {})
        agent = small(getattr(tfrl.agents, kind), UNIT, actions, **options)
        agent.observe(transitions(8, action_space=actions))
        losses.append(agent.learn().loss)
        agent.collect_policy.choose([0.0])
        compiled.append(len(programs._shared))
    assert compiled[0] == compiled[1] and losses[0] != losses[1]


@pytest.mark.parametrize("rates", [[0.005, 0.01, 0.015], [0.9, 0.93, 0.96]])
def test_a_new_arms_prior_follows_the_other_arms(rates):
    bandit, actions = build("BernoulliThompson", action_spec=3), np.arange(6000) % 3
    clicks = np.random.default_rng(0).random(6000) < np.take(rates, actions)
    bandit.update(None, actions, clicks)
    bandit.add_arms(1)
    expected = [*((np.bincount(actions, clicks) + 1) / 2002), (clicks.sum() + 1) / 6002]
    assert bandit.predict() == pytest.approx(expected)
    assert bandit.greedy_policy.choose(None) == (2, 1) and 0.05 < chances(bandit.policy, contexts(1))[0, 3] < 0.6
    bandit.update(None, [3] * 5, [0] * 5)
    assert expected[3] / 2 < bandit.predict()[3] < expected[3]


def test_bernoulli_thompson_takes_true_for_the_usual_mask():
    bandit = tfrl.bandits.BernoulliThompson(3, action_mask=True)
    assert bandit.choose({"action_mask": [False, True, False]}) == (1, 1)
