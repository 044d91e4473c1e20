import numpy as np
import pytest
import tensorflow as tf

from tests.bandits.problems import ARMS, build, contexts, ridge, rows


@pytest.mark.slow
def test_the_last_layer_is_a_ridge_regression_on_the_remembered_rows_as_the_network_now_sees_them():
    bandit = build("NeuralLinear", buffer_size=300, forgetting=0.5, train_every=100)
    features, actions, rewards = rows(410)
    for batch in np.split(np.arange(410), [150, 400]):  # The second call ends with a round; the third has none.
        bandit.update(features[batch], actions[batch], rewards[batch])
    assert bandit._model.gradient_steps() == 4 * 4
    hidden, weights = bandit._model._hidden(tf.constant(features)).numpy(), np.repeat([0.25, 0.5, 1], [150, 250, 10])
    for arm, found in enumerate(bandit.predict(features[:8]).T):
        own = (actions == arm) & (np.arange(410) >= 100)
        np.testing.assert_allclose(found, ridge(hidden[own], rewards[own], hidden[:8], weights[own])[0], atol=1e-5)


@pytest.mark.slow
def test_rounds_thin_out_and_do_not_depend_on_the_batches():
    whole, parts, given = build("NeuralLinear"), build("NeuralLinear"), rows(2048)
    whole.update(*given)
    for batch in np.split(np.arange(2048), 16):
        parts.update(*(column[batch] for column in given))
    rounds = 32 + int(np.log(2) / np.log(1 + 1 / 32))
    assert whole._model.gradient_steps() == parts._model.gradient_steps() == 4 * rounds


@pytest.mark.slow
def test_learns_what_no_linear_model_can_from_arm_features_in_any_units():
    rng = np.random.default_rng(0)
    sizes, offers = rng.uniform(30, 50, 3000), rng.uniform(30, 50, (3000, ARMS, 1))
    actions, misfit = rng.integers(ARMS, size=3000), np.abs(offers[..., 0] - sizes[:, None])
    spec = {"size": tf.TensorSpec(()), "offers": tf.TensorSpec([ARMS, 1])}
    bandit = build("NeuralLinear", spec, arm_features="offers", hidden_sizes=(16,), gradient_steps=16)
    bandit.update({"size": sizes, "offers": offers}, actions, 1e6 - 1000 * misfit[np.arange(3000), actions])
    chosen = bandit.greedy_policy.act({"size": sizes[:256], "offers": offers[:256]})
    assert np.mean(chosen == misfit[:256].argmin(axis=1)) > 0.85


def test_a_step_that_is_not_finite_raises_and_leaves_a_usable_bandit():
    bandit = build("NeuralLinear", learning_rate=1e38)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        bandit.update(*rows(100))
    untrained = build("NeuralLinear")
    for found, expected in zip(*(x._model._network.trainable_weights for x in (bandit, untrained)), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert np.all(bandit.choose(contexts(5)).probability > 0)
