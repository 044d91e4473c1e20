"""Loss builders: pure functions without variables, each a `tf.function`, in one module for each algorithm.

Names carry a time index: `_t` is the step acted on and `_tp1` the one after. Per-sample arguments are
`[B]` or `[B, 1]`, in any mix; any other mismatch is an error, never a broadcast. `dones_tp1` means
terminated, as bool, int or float. `gamma`, `alpha` and `weights` are numbers or per-sample, and with
`weights` a loss is `mean(weights * term)`. Floats follow the first argument's dtype. Gradients are
stopped inside, so callers needn't.
"""

from tfrl.losses import bandit, bc, bootstrapped_dqn, cql, crossq, ddpg, dqn, iql, ppo, returns, sac, td3, td3bc, tqc
from tfrl.losses._shapes import per_sample
from tfrl.losses._targets import one_step_target

__all__ = [
    "bandit",
    "bc",
    "bootstrapped_dqn",
    "cql",
    "crossq",
    "ddpg",
    "dqn",
    "iql",
    "one_step_target",
    "per_sample",
    "ppo",
    "returns",
    "sac",
    "td3",
    "td3bc",
    "tqc",
]
