"""The training loop, written once for every agent."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from tfrl import _arguments
from tfrl._rollout import require_match
from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.envs import Environment
from tfrl.envs._in_graph import InGraph
from tfrl.envs._make import as_environment
from tfrl.training._bandit_loop import BanditLoop
from tfrl.training._graph_loop import GraphLoop
from tfrl.training._history import History
from tfrl.training._host_loop import HostLoop
from tfrl.training._loop import Callback, Loop, as_callbacks
from tfrl.training._run_folder import RunFolder
from tfrl.training._trainees import BanditTrainee, DeepTrainee


def train(
    agent: Agent | Bandit,
    env: Any,
    steps: int,
    progress: bool = True,
    callbacks: Iterable[Callback] | Callback = (),
    callback_every: int = 1000,
    out: str | os.PathLike[str] | None = None,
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
            mean of the last 10, or 1,000 on a `TableBandit`; or NaN), and those of the latest round of learning.
        callback_every: They are called whenever `agent.env_steps` crosses a multiple of this.
        out: A folder for the options, a table of the episodes, and the learning curve.
    """
    if not isinstance(agent, Agent | Bandit):
        raise TypeError(f"agent must be a tfrl agent or bandit, but is {agent!r}.")
    steps, callback_every = _arguments.integer("steps", steps), _arguments.count("callback_every", callback_every)
    callbacks, env = as_callbacks(callbacks), as_environment(env)
    require_match(agent.collect_policy, env, "agent")
    if env._action_mask not in (None, getattr(agent.config, "action_mask", None)):
        raise ValueError(
            f"The agent would take illegal actions, since the environment has action_mask={env._action_mask!r}. "
            "Build it with the same option."
        )
    loop = _loop(agent, env)
    folder = None if out is None else RunFolder.open(out, agent)

    rows, shown = env.num_envs, 0
    remaining = -(-steps // rows)
    bar = tqdm(desc=type(agent).__name__, total=remaining * rows, unit="step", disable=not progress)
    try:
        while remaining:
            until_callbacks = -((loop.env_steps % callback_every - callback_every) // rows) if callbacks else None
            taken = loop.advance(min(remaining, until_callbacks or remaining))
            remaining -= taken
            if progress and shown != (shown := loop.history._count()):
                bar.set_postfix_str(f"return {loop.history._recent_return():.5g}", refresh=False)
            bar.update(taken * rows)
            if taken == until_callbacks:
                if not (loop.call(callbacks) and remaining):
                    break
                loop.resume()
    finally:
        bar.close()
        loop.flush()
        if folder is not None:
            folder.add(loop.history)
    return loop.history


def _loop(agent: Agent | Bandit, env: Environment) -> Loop:
    trainee = DeepTrainee(agent, env._group) if isinstance(agent, Agent) else BanditTrainee(agent, env._group)
    if isinstance(env._group, InGraph):
        return GraphLoop(trainee, env, env._group)
    return HostLoop(trainee, env) if isinstance(trainee, DeepTrainee) else BanditLoop(trainee, env)
