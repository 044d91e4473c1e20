"""One small problem for most tests, so that they share compiled programs."""

import numpy as np
import tensorflow as tf

import tfrl

NAMES = ["LinUCB", "LinearThompson", "SquareCB", "EpsilonGreedy", "NeuralLinear", "BernoulliThompson", "CatalogBandit"]
FEATURES, ARMS, BEST = 3, 4, 2
MASKED = {"x": tf.TensorSpec([FEATURES]), "legal": tf.TensorSpec([ARMS], tf.bool)}
SMALL_NETWORK = {"hidden_sizes": (4,), "gradient_steps": 4, "batch_size": 16, "buffer_size": 4096}


def build(name, observation_spec=FEATURES, action_spec=ARMS, **options):
    specs = [action_spec] if name == "BernoulliThompson" else [observation_spec, action_spec]
    small = {"NeuralLinear": SMALL_NETWORK, "CatalogBandit": {"table_size": 2**14}}.get(name, {})
    return getattr(tfrl.bandits, name)(*specs, **{"seed": 0, **small, **options})


def contexts(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, FEATURES)).astype(np.float32)


def rows(count, seed=0):
    """Uniform actions, with clicks whose rates don't depend on the context."""
    rng = np.random.default_rng(seed + 1000)
    actions = rng.integers(ARMS, size=count)
    return contexts(count, seed), actions, 1.0 * (rng.random(count) < np.array([0.2, 0.3, 0.7, 0.4])[actions])


def chances(policy, observations):
    return policy.distribution(observations).probs_parameter().numpy()


def snapshot(module):
    return [variable.numpy().tobytes() for variable in module.variables]


def ridge(features, rewards, at, weights=None, penalty=1.0, scaled=True):
    """Predictions and their leverage from a ridge regression with a free intercept, by one least-squares solve."""
    features, at = np.asarray(features, np.float64), np.asarray(at, np.float64)
    weights = np.ones(len(rewards)) if weights is None else weights
    middle = features.mean(axis=0)
    design = np.c_[features - middle, np.ones(len(features))] * np.sqrt(weights)[:, None]
    prior = np.sqrt(penalty) * np.c_[np.diag(np.broadcast_to(scaled, middle.shape)), np.zeros(len(middle))]
    inverse = np.linalg.pinv(np.linalg.qr(np.r_[design, prior], mode="r"), 0)
    at = np.c_[at - middle, np.ones(len(at))] @ inverse
    return at @ (inverse.T @ (design.T @ (rewards * np.sqrt(weights)))), np.sum(at**2, axis=1)
