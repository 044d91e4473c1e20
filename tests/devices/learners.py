"""The agents that the tests of devices and workers train."""

import numpy as np

import tfrl
from tests.probes import SIGNS, small
from tfrl.testing import GraphMatch, Match, random_values

KINDS = ["off-policy", "on-policy"]


def build(kind, **options):
    """With plain SGD and no clipping, an update shows any error in the size of the gradient."""
    options = {"optimizer": "sgd", "max_grad_norm": None, "normalize_observations": True, "gamma": 0.5} | options
    if kind == "on-policy":
        return small(tfrl.agents.PPO, action_spec=SIGNS, rollout_steps=8, epochs=2, learning_rate=0.2, **options)
    return small(tfrl.agents.DQN, action_spec=SIGNS, learning_rate=0.1, target_update_interval=4, **options)


def batch(agent, seed, rows):
    """`[rows, 4]` steps. The first sequence has an episode's end, and so a row that doesn't count."""
    steps = random_values(agent.collect_data_spec._replace(policy_info=()), (rows, 4), seed=seed)
    types = np.full((rows, 5), tfrl.StepType.MID)
    types[0, 1:3] = tfrl.StepType.LAST, tfrl.StepType.FIRST
    return steps._replace(step_type=types[:, :-1], next_step_type=types[:, 1:], observation=steps.observation + seed)


def match(kind):
    """One kind is stepped from Python, and the other in the graph."""
    return tfrl.envs.make(GraphMatch if kind == "on-policy" else Match, 4, seed=0, action_space=SIGNS)


def learn_match(agent, kind, **options):
    tfrl.train(agent, match(kind), 800, progress=False, **options)
    assert agent.policy.act([[-1], [1]]).tolist() == [-1, 1]
