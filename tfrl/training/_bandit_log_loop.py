"""The loop that takes a bandit through a log, one piece of it at a time."""

import contextlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.bandits import Bandit
from tfrl.base import format_1
from tfrl.internal.aliases import Json
from tfrl.internal.ledger import RowMatch, RowPrints
from tfrl.learners import Metrics
from tfrl.logs import Log, ScannedLog
from tfrl.logs.for_agents import observations_for, row_prints
from tfrl.specs import CategoricalSpec, ItemsSpec
from tfrl.specs.nests import rows_of
from tfrl.training._log_loops import STRETCHES, LogLoop

_FEWEST_ROWS = 1024  # In a stretch.


class _Checked(NamedTuple):
    """A piece's validated rows, which of them the ledger has, and their positions if they are from pages."""

    leaves: list[np.ndarray]
    match: RowMatch
    slots: np.ndarray | None


class _Task(NamedTuple):
    """The rows to learn of the piece with that `number`: how many, and which, as packed bits."""

    number: int
    size: int
    wanted: np.ndarray


class BanditLogLoop(LogLoop):
    """The rows that the bandit hasn't learnt, or with `again` all. Workers each take theirs in one stretch.

    Every piece is checked before any is learnt. Only one is held at a time.
    """

    agent: Bandit
    unit = "row"
    _checked: _Checked
    _rows: np.ndarray  # Those that are left of the piece in hand.
    _done: int  # Of `_count` rows in all, with those of an earlier call that stopped in this log.

    def __init__(self, agent: Bandit, log: Log | ScannedLog, gradient_steps: int | None, again: bool) -> None:
        super().__init__(agent, log)
        if isinstance(log, ScannedLog) and agent.workers.count > 1:
            raise TypeError("train_offline: among several workers, each needs its share as a Log, from tfrl.logs.read.")
        self._log, self._steps, self._again = log, gradient_steps, again
        self._check([] if isinstance(agent.action_spec, CategoricalSpec) else 0)

    def agreed(self) -> dict[str, Json]:
        return {"the agent's count of rows": self.counter(), "gradient_steps": self._steps}

    def begin(self) -> None:
        agent = self.agent
        if agent.workers.count > 1:
            found = agent.workers.poll(self._arms)
            self._check(max(found) if isinstance(self._arms, int) else list(dict.fromkeys(chain(*found))))
            self.total = max(self.total, 1)  # A worker with no new rows must still learn the others'.
        agent.grow(self._inputs.problem, self._features)
        self.problem = agent.problem
        super().begin()

    def counter(self) -> int:
        return int(self.agent.env_steps)

    def advance(self, most: int) -> int:
        agent, done, count = self.agent, self._done, self._count
        with agent.call_lock:
            if agent.problem is not self.problem:
                raise ValueError("train_offline: arms or features were added during the run.")
            if not len(self._rows) and self._tasks:
                self._take_up(self._tasks.pop(0))
            size = min(most, max(count // STRETCHES, _FEWEST_ROWS)) if agent.workers.count == 1 else count
            rows, self._rows = self._rows[:size], self._rows[size:]
            part, self._done = [leaf[rows] for leaf in self._checked.leaves], done + len(rows)
            steps = self._steps and _share(self._steps, self._done, count) - _share(self._steps, done, count)
            slots = rows_of(self._checked.slots, rows)
            loss = agent.intake.squared_error(part, slots)
            with self._noting():
                latest = Metrics(agent.intake.learn(part, done, steps, slots), loss=loss)
        counts = {"env_steps": self.counter(), "gradient_steps": agent.count_gradient_steps()}
        self.history.updates.append(counts | latest)
        return max(len(rows), 1)

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """Puts the rows in the ledger once they are taken in, even if a network then fails to learn from them."""
        agent, before, match = self.agent, self.counter(), self._checked.match
        try:
            yield
        finally:
            if self.counter() > before:
                stop = int(self._rows[0]) if len(self._rows) else len(match.known)
                agent.ledger.note(match, stop, more=bool(self._tasks))
        if agent.workers.count > 1:  # Only the chief's ledger is saved.
            for worker, (prints,) in enumerate(agent.workers.collect([match.rows.core])):
                if worker != agent.workers.index:
                    agent.ledger.note(agent.ledger.find(RowPrints(prints, sources=[(0, len(prints))])), len(prints))

    def _check(self, arms: Any) -> None:
        """Checks the log's rows for a bandit with these further arms and its own, and picks those to learn."""
        agent, log = self.agent, self._log
        inputs = self._with_arms(agent.inputs, arms)
        self._features: list[Any] = []
        self._rows, self._done, rows = np.zeros(0, int), 0, 0
        new, tasks = list[_Task](), list[_Task]()  # They differ with `again`.
        for number, piece in enumerate([log] if isinstance(log, Log) else log.pieces("Finding the new rows")):
            inputs, arms = self._with_arms(inputs, more := _new_arms(inputs.problem.actions.spec, piece)), arms + more
            contexts, rows = observations_for(agent.policy, piece), rows + len(piece)
            self._held, self._checked = number, self._validated(piece, contexts, inputs)
            self._features += inputs.lacking(contexts, self._checked.leaves, any_vocabulary=True)
            # Training that stopped in this log goes on as the same call, so that it forgets only once.
            reached = agent.ledger.reached(self._checked.match.rows)
            if reached and (reached < len(piece) or rows < len(log)):
                self._done, tasks = reached, list(new)
            unknown = ~self._known(piece)
            left = np.arange(len(piece)) >= (reached if self._done else 0)
            for found, wanted in [(new, unknown), (tasks, unknown | (self._again & left))]:
                found.append(_Task(number, int(wanted.sum()), np.packbits(wanted)))
        self._inputs, self._arms, self._tasks = inputs, arms, [task for task in tasks if task.size]
        self.total = sum(task.size for task in tasks)
        self._count = self._done + self.total

    def _with_arms(self, inputs: Any, arms: Any) -> Any:
        """The bandit's checks once it has these arms. If it reads items' features, they come from the log's table."""
        table, ours = self._log.action_spec, inputs.problem.actions.spec
        if arms and all(isinstance(spec, ItemsSpec) and spec.features for spec in (table, ours)):
            arms = table.with_values(name for name in arms if name not in table.positions).to_frame().loc[arms]
        return self.agent.inputs_with(inputs, arms)

    def _validated(self, piece: Log, contexts: Any, inputs: Any) -> _Checked:
        agent = self.agent
        leaves = inputs.outcomes(contexts, piece.actions, piece.rewards, "train_offline")
        agent.require_rewards(leaves[-1], "train_offline")
        match = agent.ledger.find(row_prints(piece, agent.policy, inputs.fingerprints(leaves)))
        return _Checked(leaves, match, piece.positions)

    def _known(self, piece: Log) -> np.ndarray:
        """Which rows of the piece in hand the bandit has learnt."""
        (leaves, match, _), marks = self._checked, self.agent.provenance.log_checksums
        if match.unplaced and not self._again:
            raise ValueError(
                "train_offline: the bandit has learnt some of these rows, but in another order and too long ago to "
                "pick them out, so nothing changed. Give only the new rows; or pass again=True, or --again, to count "
                "those twice."
            )
        specs, file_rows = self.agent.problem.features.specs, [rows for _, rows in piece.meta.sources]
        return match.known | format_1.rows_learnt(marks, leaves, specs, file_rows)

    def _take_up(self, task: _Task) -> None:
        if isinstance(self._log, ScannedLog) and task.number != self._held:
            del self._checked
            piece, self._held = self._log.piece(task.number), task.number
            self._checked = self._validated(piece, observations_for(self.agent.policy, piece), self.agent.inputs)
        self._rows = np.flatnonzero(np.unpackbits(task.wanted))


def _share(steps: int, done: int, rows: int) -> int:
    """The gradient steps taken after that many rows. Most come late, when there is most to learn from."""
    return steps * done**3 // max(rows, 1) ** 3


def _new_arms(ours: tf.TensorSpec, log: Log) -> int | list[Any]:
    """What `add_arms` takes to give a bandit with our arms every arm of the log."""
    theirs = log.action_spec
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
