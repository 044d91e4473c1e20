"""The training loop, written once for every agent."""

import os
from collections.abc import Iterable, Sequence
from typing import cast

from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.base.agent import BaseAgent
from tfrl.envs import Environment
from tfrl.envs.factory import as_environment
from tfrl.envs.in_graph import InGraph
from tfrl.envs.rollout import require_match
from tfrl.internal import checks
from tfrl.internal.aliases import EnvLike
from tfrl.training._graph_loop import GraphLoop
from tfrl.training._history import History
from tfrl.training._host_loop import BanditLoop, HostLoop
from tfrl.training._loop import Loop
from tfrl.training._run import Callback, Plan, run


def train(
    agent: BaseAgent,
    env: EnvLike,
    steps: int,
    progress: bool = True,
    callbacks: Iterable[Callback] | Callback = (),
    callback_every: int = 1000,
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    checkpoint_every: int | None = None,
    eval_env: EnvLike = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    log_every: int | None = None,
    info_keys: Iterable[str] | str = (),
) -> History:
    """Lets an agent act and learn. A second call goes on from the first.

    After Ctrl-C or an error, the agent keeps what it has observed and learnt, and can be trained again.

    Args:
        agent: A deep agent or a bandit.
        env: Anything that `tfrl.envs.make` takes or returns. Without a seed of its own, it gets one
            from the agent's. One from `make` goes on in the middle of its episodes. Any other is
            reset first, because it may have been used since. A `TFEnv` is compiled with the agent.
        steps: How many more transitions to take, rounded up to a multiple of `env.num_envs`.
        progress: Whether to show a progress bar.
        callbacks: Functions `f(agent, metrics)`. One that returns `False` stops the training. The
            metrics are `env_steps`, `gradient_steps`, `episodes` (in this call), `episode_return` (the
            mean of the last 10, or 1,000 on a `TableBandit`; or NaN), any `evaluation_return`,
            and those of the latest round of learning. The numbers in a dict that one returns are logged.
        callback_every: They are called whenever `agent.env_steps` crosses a multiple of this.
        out: A run folder, for checkpoints, tables, the curve and TensorBoard. Ctrl-C and SIGTERM then save first.
            To go on with a run, give it the agent from `tfrl.load(out)`.
        overwrite: Whether to replace another run in that folder. Files that tfrl didn't write stay.
        checkpoint_every: In `env_steps`. By default, about every half minute. The end of a call is always saved.
        eval_env: A separate environment to evaluate `agent.policy` on, now and then and at the end. The best
            agent so far is kept in the run folder.
        eval_every: In `env_steps`. The default is 10,000.
        eval_episodes: For each evaluation.
        log_every: The `env_steps` between the rows of `History.step_metrics`. By default 1,000 for each ten
            environments. A bandit, whose every round is an episode, has those rows only if this is given.
        info_keys: Keys of the environment's `info`, whose means are logged for those rows and for each episode.

    Returns:
        The episodes that ended in this call, and its metrics by steps.

    Example:
        >>> history = tfrl.train(agent, env, steps=20_000, out="runs/first")
    """
    if not isinstance(agent, BaseAgent):
        raise TypeError(f"agent must be a tfrl agent or bandit, but is {agent!r}.")
    keys = [*([info_keys] if isinstance(info_keys, str) else info_keys or ())]
    plan = Plan(
        progress, callbacks, callback_every, out, overwrite, checkpoint_every, eval_env, eval_every, eval_episodes
    )
    plan.log_every = checks.optional(checks.count)("log_every", log_every)

    def make_loop() -> Loop:
        loop = _loop(agent, as_environment(env), checks.integer("steps", steps), keys)
        if plan.log_every is None and (isinstance(agent, Agent) or keys):
            # Each row is a pause, and many environments take steps quickly.
            plan.log_every = 1000 * -(-loop.size // 10)
        return loop

    return run(make_loop, agent, plan)


def _loop(agent: BaseAgent, env: Environment, steps: int, info_keys: Sequence[str]) -> Loop:
    require_match(agent.collect_policy, env, "agent")
    if env.action_mask not in (None, getattr(agent.config, "action_mask", None)):
        raise ValueError(
            f"The agent would take illegal actions, since the environment has action_mask={env.action_mask!r}. "
            "Build it with the same option."
        )
    group = env.group
    if info_keys and isinstance(group, InGraph):
        raise ValueError("info_keys needs a gymnasium environment: one in the graph has no info.")
    if isinstance(agent, Agent) and (group.observations.has_strings or group.actions.has_strings):
        raise ValueError(
            f"train: {type(agent).__name__} can't run on an environment with strings. Number them, or use a bandit."
        )
    # Several workers' bandits exchange what they have learnt from Python.
    if isinstance(agent, Bandit) and (agent.workers.count > 1 or not isinstance(group, InGraph)):
        return BanditLoop(agent, env, steps, info_keys)
    if isinstance(agent, Bandit):
        agent.expect_blanks(env.rows_with_blanks)
    if isinstance(group, InGraph):
        return GraphLoop(agent, env, steps, group)
    return HostLoop(cast(Agent, agent), env, steps, info_keys)
