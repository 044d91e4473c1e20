"""Learning from a log."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from tfrl import _arguments
from tfrl.bandits import Bandit
from tfrl.learners import Metrics
from tfrl.logs import Log
from tfrl.logs._specs import observations_for
from tfrl.specs import CategoricalSpec
from tfrl.training._history import History
from tfrl.training._loop import Callback, as_callbacks, call_all
from tfrl.training._run_folder import RunFolder

_PIECES, _FEWEST_ROWS = 50, 1024  # Each piece of the log is a point on the curve, and a chance for Ctrl-C.


def train_offline(
    agent: Bandit,
    log: Log,
    gradient_steps: int | None = None,
    progress: bool = True,
    callbacks: Iterable[Callback] | Callback = (),
    callback_every: int = 1000,
    out: str | os.PathLike[str] | None = None,
) -> History:
    """Lets a bandit learn from each row of a log, once. It gains the arms that only the log has.

    The whole log counts as one call for `forgetting`. If a row is refused, nothing changes.

    Args:
        agent: A bandit.
        log: From any policy. It needs no probabilities.
        gradient_steps: How many `NeuralLinear` takes in all. By default, as many as they would have earned
            live. The other bandits are solved exactly, and take none.
        progress: Whether to show a progress bar.
        callbacks: Functions `f(agent, metrics)`. One that returns `False` stops the training. The metrics are
            `env_steps`, `gradient_steps`, and `loss`, the mean squared error on the latest rows before learning.
        callback_every: They are called whenever `agent.env_steps`, the rows learnt from, crosses a multiple of this.
        out: A folder for the options, a table of those metrics, and the curve of the loss.
    """
    if not isinstance(agent, Bandit):
        raise TypeError(f"train_offline takes a bandit, but got {type(agent).__name__}.")
    if not isinstance(log, Log):
        raise TypeError(f"log must be a Log, as from tfrl.logs.read, but is {type(log).__name__}.")
    gradient_steps = _arguments.optional(_arguments.integer)("gradient_steps", gradient_steps)
    callbacks, callback_every = as_callbacks(callbacks), _arguments.count("callback_every", callback_every)
    history = History()
    with agent._lock:
        agent._enter("train_offline")
        arms = _new_arms(agent, log)
        contexts = observations_for(agent.policy, log._contexts, len(log))
        leaves = agent._problem.with_more_arms(arms).outcomes(contexts, log.actions, log.rewards, "train_offline")
        agent._require_rewards(leaves[-1], "train_offline")
        folder = None if out is None else RunFolder.open(out, agent)
        agent.add_arms(arms)
    model, rows, done = agent._model, len(log), 0

    bar = tqdm(desc=type(agent).__name__, total=rows, unit="row", disable=not progress)
    try:
        while done < rows:
            until_callbacks = callback_every - int(agent.env_steps) % callback_every if callbacks else rows + 1
            size = min(rows - done, until_callbacks, max(rows // _PIECES, _FEWEST_ROWS))
            part = [leaf[done : done + size] for leaf in leaves]
            steps = (
                None
                if gradient_steps is None
                else _share(gradient_steps, done + size, rows) - _share(gradient_steps, done, rows)
            )
            with agent._lock:
                if agent._model is not model:
                    raise ValueError("train_offline: arms were added during the run.")
                loss = agent._squared_error(part)
                latest = Metrics(agent._learn(part, "train_offline", done, steps), loss=loss)
            metrics = Metrics(env_steps=int(agent.env_steps), gradient_steps=model.gradient_steps(), **latest)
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


def _share(steps: int, done: int, rows: int) -> int:
    """The gradient steps taken after that many rows. Most come late, when there is most to learn from."""
    return steps * done**3 // rows**3


def _new_arms(bandit: Bandit, log: Log) -> Any:
    """What `add_arms` takes to give the bandit every arm of the log."""
    ours, theirs = bandit.action_spec, log.action_spec
    if not (
        theirs.shape == ()
        and not theirs.dtype.is_floating
        and (ours.dtype.name == "string") == (theirs.dtype.name == "string")
    ):
        raise ValueError(
            f"The bandit's arms are {ours!r}, but the log's actions are {theirs!r}. Read it with like=bandit."
        )
    if isinstance(ours, CategoricalSpec):
        names = theirs.values if isinstance(theirs, CategoricalSpec) else sorted(set(log.actions.tolist()))
        return [name for name in names if name not in ours._positions]
    more = max(int(log.actions.max() if isinstance(theirs, CategoricalSpec) else theirs.maximum) - int(ours.maximum), 0)
    if isinstance(theirs, CategoricalSpec) and more > len(theirs.values):
        raise ValueError(
            f"The bandit's arms are numbered, {ours!r}, but the log's are ids, {theirs!r}. Use its action_spec."
        )
    return more
