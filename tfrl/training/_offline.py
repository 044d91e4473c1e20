"""Learning from a log."""

import os
from collections.abc import Iterable

from tqdm.auto import tqdm

from tfrl import _arguments
from tfrl.agents import Agent
from tfrl.bandits import Bandit
from tfrl.logs import Log
from tfrl.training._history import History
from tfrl.training._lessons import BanditLesson, DeepLesson
from tfrl.training._loop import Callback, as_callbacks, call_all
from tfrl.training._run_folder import RunFolder


def train_offline(
    agent: Agent | Bandit,
    log: Log,
    gradient_steps: int | None = None,
    progress: bool = True,
    callbacks: Iterable[Callback] | Callback = (),
    callback_every: int = 1000,
    out: str | os.PathLike[str] | None = None,
) -> History:
    """Lets an agent learn from a log. If a row is refused, nothing changes.

    A deep agent samples the whole log and nothing else; its own buffer and `env_steps` stay as they are. A bandit
    takes each row once, all as one call for `forgetting`, and gains the arms that only the log has.

    Args:
        agent: A bandit, or an off-policy agent. `BC`, `TD3BC` and `CQL` are made for this.
        log: From any policy. It needs no probabilities.
        gradient_steps: How many to take. By default a deep agent takes 10,000, or ten passes over the log if
            that is more, and `NeuralLinear` as many as the rows would have earned live. The other bandits are
            solved exactly, and take none.
        progress: Whether to show a progress bar.
        callbacks: Functions `f(agent, metrics)`. One that returns `False` stops the training. The metrics are
            `env_steps`, `gradient_steps`, and those of the latest steps. A bandit's `loss` is the mean squared
            error on the latest rows before learning.
        callback_every: They are called whenever a deep agent's `learner.step`, or a bandit's `env_steps`,
            crosses a multiple of this.
        out: A folder for the options, a table of those metrics, and the curve of the loss.
    """
    if not isinstance(agent, Agent | Bandit):
        raise TypeError(f"agent must be a tfrl agent or bandit, but is {agent!r}.")
    if not isinstance(log, Log):
        raise TypeError(f"log must be a Log, as from tfrl.logs.read, but is {type(log).__name__}.")
    gradient_steps = _arguments.optional(_arguments.integer)("gradient_steps", gradient_steps)
    callbacks, callback_every = as_callbacks(callbacks), _arguments.count("callback_every", callback_every)
    with agent._lock:
        agent._enter("train_offline")
        lesson = (
            DeepLesson(agent, log, gradient_steps)
            if isinstance(agent, Agent)
            else BanditLesson(agent, log, gradient_steps)
        )
        folder = None if out is None else RunFolder.open(out, agent)
        lesson.begin()

    history, total, done = History(), lesson.total, 0
    bar = tqdm(desc=type(agent).__name__, total=total, unit=lesson.unit, disable=not progress)
    try:
        while done < total:
            until_callbacks = callback_every - lesson.counter() % callback_every if callbacks else total + 1
            size, metrics = lesson.advance(done, min(total - done, until_callbacks))
            history._updates.append(metrics)
            done += size
            bar.update(size)
            if size == until_callbacks and not call_all(callbacks, agent, metrics):
                break
    finally:
        bar.close()
        if folder is not None:
            folder.add(history)
    return history
