"""The loops that take a bandit, and a deep agent, through a log."""

import contextlib
import time
import warnings
import weakref
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.agents.experience import Checked
from tfrl.agents.off_policy import LogReplay, OffPolicyTrainer
from tfrl.bandits import Bandit
from tfrl.base import format_1
from tfrl.base.agent import BaseAgent
from tfrl.data import Transition
from tfrl.internal.aliases import Json
from tfrl.internal.ledger import RowPrints
from tfrl.learners import Metrics
from tfrl.logs import Log
from tfrl.logs.for_agents import observations_for, row_prints, transitions_of
from tfrl.specs import CategoricalSpec
from tfrl.training._loop import Loop

_PIECES = 50  # Each piece is a point on the curve, and a chance for Ctrl-C.
_FEWEST_ROWS = 1024  # In a bandit's piece.
_FEWEST_STEPS, _PASSES = 10_000, 10  # A deep agent's default is that many steps, or passes over the log if more.


class LogLoop(Loop):
    """A log. Its history has a row for each piece."""

    def __init__(self, agent: BaseAgent, log: Log) -> None:
        super().__init__(agent)
        agent.begin_call("train_offline")
        self._columns = log.meta.columns

    def begin(self) -> None:
        self.latest.clear()
        self.agent.provenance.columns = dict(self._columns)

    def metrics(self) -> Metrics:
        return Metrics(self.history.updates[-1])


class BanditLogLoop(LogLoop):
    """The rows that the bandit hasn't learnt, or with `again` all. Workers each take theirs in one piece."""

    agent: Bandit
    unit = "row"
    _done: int  # How many of `_rows` have been learnt.

    def __init__(self, agent: Bandit, log: Log, gradient_steps: int | None, again: bool) -> None:
        super().__init__(agent, log)
        self._log, self._steps, self._again = log, gradient_steps, again
        self._check(_new_arms(agent, log))

    def agreed(self) -> dict[str, Json]:
        return {"the agent's count of rows": self.counter(), "gradient_steps": self._steps}

    def begin(self) -> None:
        super().begin()
        agent = self.agent
        if agent.workers.count > 1:
            found = agent.workers.poll(self._arms)
            self._check(max(found) if isinstance(self._arms, int) else list(dict.fromkeys(chain(*found))))
            self.total = max(self.total, 1)  # A worker with no new rows must still learn the others'.
        agent.add_arms(self._arms)
        self.problem = agent.problem

    def counter(self) -> int:
        return int(self.agent.env_steps)

    def advance(self, most: int) -> int:
        agent, done, rows = self.agent, self._done, len(self._rows)
        size = min(most, max(rows // _PIECES, _FEWEST_ROWS), rows - done) if agent.workers.count == 1 else rows - done
        part = [leaf[self._rows[done : done + size]] for leaf in self._leaves]
        steps = (
            None if self._steps is None else _share(self._steps, done + size, rows) - _share(self._steps, done, rows)
        )
        with agent.call_lock:
            if agent.problem is not self.problem:
                raise ValueError("train_offline: arms were added during the run.")
            loss, self._done = agent.squared_error(part), done + size
            with self._noting():
                latest = Metrics(agent.learn_rows(part, done, steps), loss=loss)
        counts = {"env_steps": self.counter(), "gradient_steps": agent.count_gradient_steps()}
        self.history.updates.append(counts | latest)
        return max(size, 1)

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """Puts the rows in the ledger once they are taken in, even if a network then fails to learn from them."""
        agent, before = self.agent, self.counter()
        try:
            yield
        finally:
            if self.counter() > before:
                stop = self._rows[self._done] if self._done < len(self._rows) else len(self._log)
                agent.ledger.note(self._match, int(stop))
        if agent.workers.count > 1:  # Only the chief's ledger is saved.
            for worker, (prints,) in enumerate(agent.workers.collect([self._match.rows.core])):
                if worker != agent.workers.index:
                    agent.ledger.note(agent.ledger.find(RowPrints(prints, sources=[(0, len(prints))])), len(prints))

    def _check(self, arms: int | list[str] | list[int]) -> None:
        """Checks the log's rows for a bandit with these further arms, and picks those to learn."""
        agent, log, self._arms = self.agent, self._log, arms
        problem = agent.problem.with_more_arms(arms)
        contexts = observations_for(agent.policy, log.contexts, len(log))
        self._leaves = problem.outcomes(contexts, log.actions, log.rewards, "train_offline")
        agent.require_rewards(self._leaves[-1], "train_offline")
        self._match = agent.ledger.find(row_prints(log, agent.policy, problem.fingerprints(self._leaves)))
        if self._match.unplaced and not self._again:
            raise ValueError(
                "train_offline: the bandit has learnt some of these rows, but in another order and too long ago to "
                "pick them out, so nothing changed. Give only the new rows; or pass again=True, or --again, to count "
                "those twice."
            )
        # Training that stopped in this log goes on as the same call, so that it forgets only once.
        reached = agent.ledger.reached(self._match.rows)
        known = self._match.known | format_1.rows_learnt(
            agent.provenance.log_checksums, self._leaves, [rows for _, rows in log.meta.sources]
        )
        self._rows, self._done = np.flatnonzero(~known | self._again | (np.arange(len(log)) < reached)), reached
        self.total = len(self._rows) - reached


class DeepLogLoop(LogLoop):
    """Gradient steps on samples of the log, which has a buffer of its own so that all of it fits."""

    agent: Agent

    def __init__(self, agent: Agent, log: Log, gradient_steps: int | None) -> None:
        if not isinstance(agent.trainer, OffPolicyTrainer):
            raise TypeError(
                f"train_offline: {type(agent).__name__} learns only from its own latest steps. For a log, use BC, "
                "TD3BC for continuous actions, or CQL for discrete ones."
            )
        super().__init__(agent, log)
        self._pace = 1
        self._given = _usable(agent, log)
        self._match = agent.ledger.find(row_prints(log, agent.policy))
        rows = len(self._given.leaves[0])
        default = max(_FEWEST_STEPS, _PASSES * rows // agent.config.batch_size)
        self.total = default if gradient_steps is None else gradient_steps
        # Each is kept for as long as its log is.
        replays = agent.program_cache.get(LogReplay, weakref.WeakKeyDictionary[Log, LogReplay])
        if log not in replays or replays[log].rows != rows:
            replays[log] = LogReplay(agent.trainer, rows)
        self._replay = replays[log]

    def begin(self) -> None:
        super().begin()
        self._replay.fill(self._given)
        del self._given

    def counter(self) -> int:
        return int(self.agent.learner.step)

    def advance(self, most: int) -> int:
        agent, steps, start = self.agent, min(most, self._pace, max(self.total // _PIECES, 1)), time.perf_counter()
        with agent.call_lock:
            agent.ledger.note(self._match, len(self._match.known))
            latest = agent.read_report(*self._replay.learn(np.int64(steps)))
        self._pace = self._next_pace(self._pace, steps / (time.perf_counter() - start))
        self.history.updates.append({"env_steps": int(agent.env_steps), "gradient_steps": self.counter(), **latest})
        return steps


def _usable(agent: Agent, log: Log) -> Checked:
    """The transitions that the agent can learn from, episode after episode."""
    steps = transitions_of(log, agent.policy)
    try:
        given = {name: log.extras[name] for name in agent.trainer.experience.required if name in log.extras}
        leaves, extras = agent.trainer.experience.check_transitions(steps._replace(extras=given), "train_offline")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} The log must fit the specs that the agent was built from.") from None
    _check_fit(agent, log, agent.trainer.experience.transitions.pack(leaves))
    rows = log.episodes.ordered(np.arange(len(log)))
    if log.next_observations is None and agent.needs_next_observations:
        # Nothing shows where a step that was cut off led, so its episode stops at the one before.
        cut = steps.truncated[rows]
        if cut.all():
            raise ValueError(
                "train_offline: every episode was cut off at its first step, and the log has no next observations, "
                "so no row shows what an action led to."
            )
        steps.truncated[rows[:-1]] |= cut[1:] & ~steps.terminated[rows[:-1]]
        leaves[agent.trainer.experience.transitions.paths.index(("truncated",))], rows = steps.truncated, rows[~cut]
    elif log.episodes.order is None:
        return Checked(leaves, extras)
    return Checked([leaf[rows] for leaf in leaves], extras)


def _check_fit(agent: Agent, log: Log, steps: Transition) -> None:
    if agent.policy.legal_mask is not None:
        masks = {agent.policy.legal_mask.key: steps.observation[agent.policy.legal_mask.key]}
        if forbidden := np.sum(~agent.policy.legal_mask.allows(masks, tf.constant(steps.action))):
            problem = (
                f"train_offline: {forbidden:,} of {len(steps.reward):,} logged actions are forbidden by their mask, "
                f"whose entries stand for those of {agent.action_spec!r} in order."
            )
            if (
                log.meta.guessed
                and isinstance(log.action_spec, CategoricalSpec)
                and log.action_spec == agent.action_spec
            ):
                raise ValueError(f"{problem} That order is a guess, so give the log's reader an action_spec.")
            warnings.warn(problem, stacklevel=5)
    if agent.actions.kind == "unbounded" and (size := np.abs(agent.actions.encode(steps.action)).mean()) > 10:
        warnings.warn(
            f"train_offline: actions are about {size:,.0f} in size and lack bounds, so the network can hardly reach "
            "them. Give the log's reader an action_spec with bounds.",
            stacklevel=5,
        )


def _share(steps: int, done: int, rows: int) -> int:
    """The gradient steps taken after that many rows. Most come late, when there is most to learn from."""
    return steps * done**3 // max(rows, 1) ** 3


def _new_arms(bandit: Bandit, log: Log) -> int | list[Any]:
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
        return [name for name in names if name not in ours.positions]
    more = max(int(log.actions.max() if isinstance(theirs, CategoricalSpec) else theirs.maximum) - int(ours.maximum), 0)
    if isinstance(theirs, CategoricalSpec) and more > len(theirs.values):
        raise ValueError(
            f"The bandit's arms are numbered, {ours!r}, but the log's are ids, {theirs!r}. Use its action_spec."
        )
    return more
