"""How a bandit, and how a deep agent, works through a log."""

import contextlib
import functools
import time
import warnings
import weakref
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.agents._off_policy import Replay
from tfrl.bandits import Bandit
from tfrl.buffers.ring import item_bytes
from tfrl.data import Transition
from tfrl.internal.ledger import RowPrints
from tfrl.internal.runtime.compiled import Compiled, bucket, pad
from tfrl.internal.storage import checksum
from tfrl.learners import Metrics
from tfrl.logs import Log
from tfrl.logs.for_agents import observations_for, row_prints, transitions_of
from tfrl.specs import CategoricalSpec
from tfrl.training._course import Course

_PIECES = 50  # Each piece is a point on the curve, and a chance for Ctrl-C.
_FEWEST_ROWS = 1024  # In a bandit's piece.
_PARCEL_BYTES = 2**22
_FEWEST_STEPS, _PASSES = 10_000, 10  # A deep agent's default is that many steps, or passes over the log if more.


class Lesson(Course):
    """A log. Its history has a row for each piece."""

    def __init__(self, agent: Agent | Bandit, log: Log) -> None:
        super().__init__(agent)
        agent._enter("train_offline")
        self._columns = log.meta.columns

    def begin(self) -> None:
        self.latest.clear()
        self.agent.provenance.columns = dict(self._columns)

    def metrics(self) -> Metrics:
        return Metrics(self.history._updates[-1])


class BanditLesson(Lesson):
    """The rows that the bandit hasn't learnt, or with `again` all. Workers each take theirs in one piece."""

    agent: Bandit
    unit = "row"
    _done: int  # How many of `_rows` have been learnt.

    def __init__(self, agent: Bandit, log: Log, gradient_steps: int | None, again: bool) -> None:
        super().__init__(agent, log)
        self._log, self._steps, self._again = log, gradient_steps, again
        self._check(_new_arms(agent, log))

    def agreed(self) -> dict[str, Any]:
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
            loss, self._done = agent._squared_error(part), done + size
            with self._noting():
                latest = Metrics(agent._learn(part, done, steps), loss=loss)
        counts = {"env_steps": self.counter(), "gradient_steps": agent._model.gradient_steps()}
        self.history._updates.append(counts | latest)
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

    def _check(self, arms: Any) -> None:
        """Checks the log's rows for a bandit with these further arms, and picks those to learn."""
        agent, log, self._arms = self.agent, self._log, arms
        problem = agent.problem.with_more_arms(arms)
        contexts = observations_for(agent.policy, log.contexts, len(log))
        self._leaves = problem.outcomes(contexts, log.actions, log.rewards, "train_offline")
        agent._require_rewards(self._leaves[-1], "train_offline")
        self._match = agent.ledger.find(row_prints(log, agent.policy, problem.fingerprints(self._leaves)))
        if self._match.unplaced and not self._again:
            raise ValueError(
                "train_offline: the bandit has learnt some of these rows, but in another order and too long ago to "
                "pick them out, so nothing changed. Give only the new rows; or pass again=True, or --again, to count "
                "those twice."
            )
        # Training that stopped in this log goes on as the same call, so that it forgets only once.
        reached = agent.ledger.reached(self._match.rows)
        known = self._match.known | _known_by_format_1(agent, log, self._leaves)
        self._rows, self._done = np.flatnonzero(~known | self._again | (np.arange(len(log)) < reached)), reached
        self.total = len(self._rows) - reached


class DeepLesson(Lesson):
    """Gradient steps on samples of the log, which has a buffer of its own so that all of it fits."""

    agent: Agent

    def __init__(self, agent: Agent, log: Log, gradient_steps: int | None) -> None:
        if not isinstance(agent._regime, Replay):
            raise TypeError(
                f"train_offline: {type(agent).__name__} learns only from its own latest steps. For a log, use BC, "
                "TD3BC for continuous actions, or CQL for discrete ones."
            )
        super().__init__(agent, log)
        self._pace = 1
        self._leaves = _usable(agent, log)
        self._match = agent.ledger.find(row_prints(log, agent.policy))
        rows = len(self._leaves[0])
        default = max(_FEWEST_STEPS, _PASSES * rows // agent.config.batch_size)
        self.total = default if gradient_steps is None else gradient_steps
        shelves = vars(agent._kept).setdefault("shelves", weakref.WeakKeyDictionary())
        if log not in shelves or shelves[log].rows != rows:
            shelves[log] = _Shelf(agent, agent._regime, rows)
        self._shelf: _Shelf = shelves[log]

    def begin(self) -> None:
        super().begin()
        self._shelf.fill(self._leaves)
        self._leaves = []

    def counter(self) -> int:
        return int(self.agent.learner.step)

    def advance(self, most: int) -> int:
        agent, steps, start = self.agent, min(most, self._pace, max(self.total // _PIECES, 1)), time.perf_counter()
        with agent.call_lock:
            agent.ledger.note(self._match, len(self._match.known))
            latest = agent._metrics(*self._shelf.learn(np.int64(steps)))
        self._pace = self._next_pace(self._pace, steps / (time.perf_counter() - start))
        self.history._updates.append({"env_steps": int(agent.env_steps), "gradient_steps": self.counter(), **latest})
        return steps


class _Shelf:
    """A log's buffer and its compiled calls, which are kept for as long as the log is."""

    def __init__(self, agent: Agent, regime: Replay, rows: int) -> None:
        self.rows, self._agent, self._regime = rows, agent, regime
        with tf.device(agent.env_steps.device):
            self._memory = regime.new_memory(rows)
        compiled = functools.partial(Compiled, jit_compile=regime.jit_compile)
        self.learn, self._store = compiled(self._learn_ops), compiled(self._store_ops)

    def fill(self, leaves: list[np.ndarray]) -> None:
        """Every call starts afresh, so that nothing outside the agent's own variables decides how it goes on."""
        buffer = self._memory.buffer
        size = bucket(min(_PARCEL_BYTES // item_bytes(buffer._schema.specs), self.rows))
        mark = checksum(leaves)
        new = np.bool_(self._regime.last_log.numpy() != mark)  # Going on with a log must not count it again.
        buffer.clear()
        buffer._ring._span.assign([0, 0])
        for start in range(0, self.rows, size):
            parcel = (pad(leaf[start : start + size], size) for leaf in leaves)
            self._store(np.int64(start), np.int64(min(self.rows - start, size)), new, *parcel)
        self._regime.last_log.assign(mark)
        self._agent._preprocessor._share()

    def _store_ops(self, start: tf.Tensor, count: tf.Tensor, new: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        self._regime.store_in(self._memory, start, count, leaves, new)
        return []

    def _learn_ops(self, count: tf.Tensor) -> list[tf.Tensor]:
        report = self._regime.learn_from(self._memory, count)
        self._agent._imply_steps_ops()
        return [report]


def _usable(agent: Agent, log: Log) -> list[np.ndarray]:
    """The checked leaves of the transitions that the agent can learn from, episode after episode."""
    steps = transitions_of(log, agent.policy)
    try:
        leaves = agent._experience.transition_leaves(steps, "train_offline")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} The log must fit the specs that the agent was built from.") from None
    _check_fit(agent, log, agent._experience.transitions.pack(leaves))
    rows = log.episodes.ordered(np.arange(len(log)))
    if log.next_observations is None and agent._bootstraps:
        # Nothing shows where a step that was cut off led, so its episode stops at the one before.
        cut = steps.truncated[rows]
        if cut.all():
            raise ValueError(
                "train_offline: every episode was cut off at its first step, and the log has no next observations, "
                "so no row shows what an action led to."
            )
        steps.truncated[rows[:-1]] |= cut[1:] & ~steps.terminated[rows[:-1]]
        leaves[agent._experience.transitions.paths.index(("truncated",))], rows = steps.truncated, rows[~cut]
    elif log.episodes.order is None:
        return leaves
    return [leaf[rows] for leaf in leaves]


def _check_fit(agent: Agent, log: Log, steps: Transition) -> None:
    if agent._mask is not None:
        masks = {agent._mask.key: steps.observation[agent._mask.key]}
        if forbidden := np.sum(~agent._mask.allows(masks, tf.constant(steps.action))):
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


def _known_by_format_1(bandit: Bandit, log: Log, leaves: list[np.ndarray]) -> np.ndarray:
    """Format 1 has only each log's length and checksum, and its rows learnt. It may be the start of any file here."""
    known, starts = np.zeros(len(log), bool), np.cumsum([0, *(size for _, size in log.meta.sources)])
    marks = bandit.provenance.log_checksums
    for size in {int(mark.partition(" ")[0]) for mark in marks}:
        for start in starts[(starts + size <= len(log)) & ((starts == 0) | np.isin(starts + size, starts))]:
            mark = f"{size} rows, {checksum(leaf[start : start + size] for leaf in leaves):08x}"
            known[start : start + marks.get(mark, 0)] = True
    return known


def _share(steps: int, done: int, rows: int) -> int:
    """The gradient steps taken after that many rows. Most come late, when there is most to learn from."""
    return steps * done**3 // max(rows, 1) ** 3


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
