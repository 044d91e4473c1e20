"""Learning from a log."""

import functools
import os
from collections.abc import Iterable

from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.internal import checks
from tfrl.internal.aliases import EnvLike
from tfrl.logs import Log, ScannedLog
from tfrl.training._bandit_log_loop import BanditLogLoop
from tfrl.training._history import History
from tfrl.training._log_loops import DeepLogLoop
from tfrl.training._run import Callback, Plan, run


def train_offline(
    agent: Agent | Bandit,
    log: Log | ScannedLog,
    gradient_steps: int | None = None,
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
    again: bool = False,
) -> History:
    """Lets an agent learn from a log. If a row is refused, nothing changes.

    A deep agent samples the whole log and nothing else; its own buffer and `env_steps` stay as they are. A bandit
    skips the rows that it has learnt, takes the others once, all as one call for `forgetting`, and gains the arms and
    the categories that only the log has. So a call can be repeated, or given a log that has grown.

    Args:
        agent: A bandit, or an off-policy agent. `BC`, `IQL`, `TD3BC` and `CQL` are made for this.
        log: From any policy. It needs no probabilities. A bandit also takes the result of `tfrl.logs.scan`.
        gradient_steps: How many to take. By default a deep agent takes 10,000, or ten passes over the log if
            that is more, and `NeuralLinear` as many as the rows would have earned live. The other bandits are
            solved exactly, and take none.
        progress: Whether to show a progress bar.
        callbacks: Functions `f(agent, metrics)`. One that returns `False` stops the training. The metrics are
            `env_steps`, `gradient_steps`, and those of the latest steps. A bandit's `loss` is the mean squared
            error on the latest rows before learning.
        callback_every: They are called whenever a deep agent's `learner.step`, or a bandit's `env_steps`,
            crosses a multiple of this.
        out: A run folder, as for `tfrl.train`.
        overwrite: Whether to replace another run in that folder. Files that tfrl didn't write stay.
        checkpoint_every: As for `tfrl.train`, but by the count that `callback_every` follows. So is `eval_every`.
        eval_env: An environment to evaluate `agent.policy` on, for `eval_episodes`, now and then and at the end.
        again: Whether a bandit counts rows a second time.

    Returns:
        The loss, as training went on.

    Example:
        >>> tfrl.train_offline(agent, tfrl.logs.read("monday.csv", like=agent))
    """
    if not isinstance(agent, Agent | Bandit):
        raise TypeError(f"agent must be a tfrl agent or bandit, but is {agent!r}.")
    if not isinstance(log, Log if isinstance(agent, Agent) else Log | ScannedLog):
        raise TypeError(
            f"log must be a Log, as from tfrl.logs.read, or for a bandit a scan, but is {type(log).__name__}."
        )
    gradient_steps = checks.optional(checks.integer)("gradient_steps", gradient_steps)
    plan = Plan(
        progress, callbacks, callback_every, out, overwrite, checkpoint_every, eval_env, eval_every, eval_episodes
    )
    again = checks.flag("again", again)
    if isinstance(agent, Agent):
        return run(functools.partial(DeepLogLoop, agent, log, gradient_steps), agent, plan)
    return run(functools.partial(BanditLogLoop, agent, log, gradient_steps, again), agent, plan)
