"""The base of the loops that go through a log, and that of a deep agent."""

import time
import warnings
import weakref

import numpy as np

from tfrl.agents import Agent
from tfrl.agents.experience import Checked
from tfrl.agents.off_policy import LogReplay, OffPolicyTrainer
from tfrl.base.agent import BaseAgent
from tfrl.data import Transition
from tfrl.internal.aliases import Nest
from tfrl.learners import Metrics
from tfrl.logs import Log, ScannedLog
from tfrl.logs.for_agents import row_prints, transitions_of
from tfrl.specs import CategoricalSpec
from tfrl.specs.nests import label
from tfrl.tables.column import listed
from tfrl.tables.spec_names import is_named, names_in
from tfrl.training._loop import Loop

STRETCHES = 50  # Each is a point on the curve, and a chance for Ctrl-C.
_FEWEST_STEPS, _PASSES = 10_000, 10  # A deep agent's default is that many steps, or passes over the log if more.


class LogLoop(Loop):
    """A log. Its history has a row for each stretch."""

    def __init__(self, agent: BaseAgent, log: Log | ScannedLog) -> None:
        super().__init__(agent)
        agent.begin_call("train_offline")
        self._columns, spec = dict(log.meta.columns), log.observation_spec
        # The names that an agent has had first are what the entries of its observation mean.
        theirs = self._columns.pop("observation", None) or (names_in(spec) if is_named(spec) else None)
        if names := agent.policy.lent_names() or (None if is_named(agent.observation_spec) else theirs):
            self._columns["observation"] = names

    def begin(self) -> None:
        self.latest.clear()
        self.agent.provenance.columns = self._columns

    def resume(self) -> None:
        self.agent.begin_call("train_offline")

    def metrics(self) -> Metrics:
        return Metrics(self.history.updates[-1])


class DeepLogLoop(LogLoop):
    """Gradient steps on samples of the log, which has a buffer of its own so that all of it fits."""

    agent: Agent

    def __init__(self, agent: Agent, log: Log, gradient_steps: int | None) -> None:
        if not isinstance(agent.trainer, OffPolicyTrainer):
            raise TypeError(
                f"train_offline: {type(agent).__name__} learns only from its own latest steps. For a log, use BC, "
                "IQL or TD3BC for continuous actions, or CQL for discrete ones."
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
        agent, steps, start = self.agent, min(most, self._pace, max(self.total // STRETCHES, 1)), time.perf_counter()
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
    _warn_of_new_categories(agent, steps.observation)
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


def _warn_of_new_categories(agent: Agent, observations: Nest) -> None:
    schema = agent.policy.observation_schema
    for path, spec, leaf in zip(schema.paths, schema.specs, schema.flatten(observations, "train_offline"), strict=True):
        if isinstance(spec, CategoricalSpec) and (new := sorted(set(leaf.tolist()) - spec.positions.keys())):
            warnings.warn(
                f"train_offline: {label(path)} has values that the agent's spec lacks: {listed(new)}. They count as no "
                "category. To learn about them, build a new agent from all the logs.",
                stacklevel=5,
            )


def _check_fit(agent: Agent, log: Log, steps: Transition) -> None:
    if agent.policy.legal_mask is not None:
        masks = {agent.policy.legal_mask.key: steps.observation[agent.policy.legal_mask.key]}
        if forbidden := np.sum(~agent.policy.legal_mask.allows(masks, steps.action)):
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
    for part, taken in zip(agent.actions.parts, agent.actions.split(steps.action), strict=True):
        if part.kind == "unbounded" and (size := np.abs(part.encode(taken)).mean()) > 10:
            warnings.warn(
                f"train_offline: actions are about {size:,.0f} in size and lack bounds, so the network can hardly "
                "reach them. Give the log's reader an action_spec with bounds.",
                stacklevel=5,
            )
