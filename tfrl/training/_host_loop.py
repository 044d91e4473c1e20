"""Training on environments that Python steps."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.agents.experience import Checked
from tfrl.bandits import Bandit
from tfrl.buffers.ring import item_bytes
from tfrl.envs import Environment
from tfrl.envs.in_graph import InGraph
from tfrl.internal.aliases import Array
from tfrl.internal.runtime.compiled import Compiled
from tfrl.internal.runtime.in_numpy import InNumPy, Untranslatable
from tfrl.policies import Policy
from tfrl.training._loop import EnvLoop

_MOST_WAITING, _MOST_BYTES = 2048, 2**22  # Of transitions held on the host, even if no round is due.
_STEPS_FOR_NUMPY = 3  # Between rounds. Fewer don't repay the call that fetches the weights.


class BanditLoop(EnvLoop):
    """The loop that a user would write. Every step is a round, however long the episodes are."""

    agent: Bandit

    def __init__(self, agent: Bandit, env: Environment, steps: int, info_keys: Sequence[str]) -> None:
        super().__init__(agent, env, steps, info_keys)
        self.stride *= agent.workers.count  # A bandit counts every worker's rows.

    def begin(self) -> None:
        self.agent.expect_blanks(self._env.rows_with_blanks)
        self._programs = self.agent.program_cache
        super().begin()

    def advance(self, most: int) -> int:
        bandit, env, group, regrets = self.agent, self._env, self._env.group, None
        contexts = bandit.policy.relevant_part(env.current_observations(), env.num_envs)
        actions, _ = bandit.policy.draw(contexts, "act", salted=False)
        if isinstance(group, InGraph) and group.has_regret:
            regrets = group.regret_ops(group.actions.coded([actions])).numpy()
        step, _ = env.step(actions)
        with bandit.call_lock:
            caller = f"Step {env.steps_taken} of the environment"
            leaves = bandit.inputs.outcomes(contexts, step.action, step.reward, caller)
            bandit.require_rewards(leaves[-1], caller)
            metrics = bandit.intake.learn(leaves)
        self.env_steps += self.stride
        self._note_step(regrets)
        self.latest.update(metrics)
        return 1


class HostLoop(EnvLoop):
    """For a deep agent. A compiled call costs more than a small network does, so this makes few.

    Transitions wait on the host, and are stored by the call that learns. If rounds are several steps apart, NumPy
    acts between them. Otherwise the call that learns also chooses the next actions. The policy's state, if it has one,
    stays on the host too, and is stored with each transition.
    """

    agent: Agent

    def __init__(self, agent: Agent, env: Environment, steps: int, info_keys: Sequence[str]) -> None:
        super().__init__(agent, env, steps, info_keys)
        self._calls, self._trainer = self._programs.get(_Calls, lambda: _Calls(agent)), agent.trainer
        self._schema = agent.policy.observation_schema
        # Specs match by path, so the agent may keep an observation's leaves in another order.
        self._order = [env.group.observations.paths.index(path) for path in self._schema.paths]
        self._action_order = [agent.actions.paths.index(path[1:]) for path in env.group.actions.paths]
        self._waiting: list[list[np.ndarray]] = []
        self._state: list[np.ndarray] = []
        self._drawn: list[np.ndarray] | None = None  # The leaves of the next actions, and of the state after them.
        self._gap = self._trainer.steps_between_rounds(env.num_envs)
        self._most_waiting = min(_MOST_WAITING, _MOST_BYTES // item_bytes(agent.buffer.schema.specs))

    def resume(self) -> None:
        super().resume()
        self._warming_up = self.env_steps < self.agent.warm_up_steps and not self.agent.count_gradient_steps()
        self._choose_actor()
        observations = self._schema.pack(list(map(tf.constant, self._observed(self._env.current_leaves()))))
        self._state = [leaf.numpy() for leaf in self._trainer.state_ops(observations)]

    def advance(self, most: int) -> int:
        env, rows = self._env, self._env.num_envs
        before = self._ordered(env.current_leaves())
        self._check(before, env.steps_taken + 1)
        drawn, self._drawn = self._drawn or self._act(), None
        actions = drawn[: len(self._action_order)]
        after, reward, terminated, truncated = env.step_leaves(
            env.check_actions([drawn[i] for i in self._action_order])
        )
        self._check(after := self._ordered(after), env.steps_taken, terminated, truncated)
        self._waiting.append([*before, *actions, reward, *after, terminated, truncated, *self._state])
        self._state = [np.where((terminated | truncated)[:, None], 0, leaf) for leaf in drawn[len(actions) :]]
        self._held += rows
        due = self._trainer.due(self.env_steps, rows, self._held)
        self.env_steps += rows
        self._note_step()
        if self._warming_up and self.env_steps >= self.agent.warm_up_steps:
            self._warming_up = False
            self._choose_actor()
        if due:
            self._learn(due, act=most > 1)  # In a pause, others may change the agent or the environment.
        elif self._trainer.storing_changes_policy or len(self._waiting) * rows >= self._most_waiting:
            self.flush()
        return 1

    def flush(self) -> None:
        with self.agent.call_lock:
            if self._waiting:
                self._trainer.store(self._take_waiting())
            if self._state:
                self._trainer.keep_state(self._state)

    def _ordered(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        return [observations[i] for i in self._order]

    def _check(
        self, observations: list[np.ndarray], step: int, terminated: Array = False, truncated: Array = False
    ) -> None:
        """What the environment's own checks can't know of."""
        if self._schema.id_limits:
            self._schema.check_ids(observations, f"Step {step} of the environment")
        if (mask := self.agent.policy.legal_mask) is not None:
            ended = np.logical_or(terminated, truncated)
            mask.check(self._schema.pack(observations), f"Step {step} of the environment", ended=ended)

    def _choose_actor(self) -> None:
        agent = self.agent
        policy = agent.warm_up_policy if self._warming_up else agent.collect_policy
        steady = not (self._trainer.storing_changes_policy or agent.explores_by_episode)
        with agent.call_lock:
            wanted = (steady and self._gap >= _STEPS_FOR_NUMPY) or policy is not agent.collect_policy
            self._actor = self._calls.in_numpy(policy, self._env.num_envs) if wanted else None
            if self._actor is not None:
                self._actor.restart(policy.random_stream.key())
                self._actor.refresh()
                self._schedule_lead = int(agent.exploration_steps.numpy() - agent.env_steps.numpy())

    def _act(self) -> list[np.ndarray]:
        if self._actor is not None:
            return self._actor(self.env_steps, self.env_steps + self._schedule_lead, *self._seen())
        waiting = np.int64(len(self._waiting) * self._env.num_envs)
        with self.agent.call_lock:
            return [leaf.numpy() for leaf in self._calls.act(waiting, *self._seen(), warming_up=self._warming_up)]

    def _learn(self, due: int, *, act: bool) -> None:
        agent, env = self.agent, self._env
        with agent.call_lock:
            seen = self._seen() if self._actor is None else []
            chunk = self._trainer.store_all_but_last_chunk(self._take_waiting(), env.num_envs if self._gap <= 1 else 0)
            report, *drawn = self._calls.round(np.int64(due), *chunk, *seen)
            if self._actor is not None:
                self._actor.refresh()
            elif not act:  # Not drawing would be another program to compile.
                agent.collect_policy.random_stream.take_back()
            self._held = agent.reserve_round(env.num_envs)
            self.latest.update(agent.read_report(report))
        self._drawn = [leaf.numpy() for leaf in drawn] if act else None

    def _take_waiting(self) -> Checked:
        waiting, self._waiting = self._waiting, []
        self._trainer.reserve(len(waiting), self._env.num_envs, "train")
        leaves = waiting[0] if len(waiting) == 1 else list(map(np.concatenate, zip(*waiting, strict=True)))
        schema = self._trainer.experience.transitions
        fields, state = leaves[: len(schema.specs)], leaves[len(schema.specs) :]
        return Checked([*schema.cast(fields), *state], self._trainer.state_extras)

    def _observed(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        return self._schema.cast(self._ordered(observations))

    def _seen(self) -> list[np.ndarray]:
        """What acting takes: the observations, any state and, if the agent explores by episodes, their steps so far."""
        steps = [self._env.episode_steps] if self.agent.explores_by_episode else []
        return [*self._observed(self._env.current_leaves()), *self._state, *steps]


class _Calls:
    """The compiled calls, which outlive one call of `train`. The environment has checked their input."""

    def __init__(self, agent: Agent) -> None:
        self._agent, (jit_compile, variant) = agent, agent.program_options()
        self.act = Compiled(self._act_ops, jit_compile=agent.config.jit_compile)
        self.round = Compiled(self._round_ops, jit_compile=jit_compile, variant=variant)
        self._translations: dict[tuple[int, int], InNumPy | None] = {}

    def in_numpy(self, policy: Policy, rows: int) -> InNumPy | None:
        """The policy's draws for that many observations, if NumPy can make them."""
        if tf.config.functions_run_eagerly():
            return None  # A debugger must see the policy's own code.
        if (key := (id(policy), rows)) not in self._translations:
            signature = policy.input_signature(rows)
            try:
                self._translations[key] = InNumPy(policy.draw_with_seed_ops, signature, self._agent.exploration_steps)
            except Untranslatable:
                self._translations[key] = None
        return self._translations[key]

    def _act_ops(self, waiting: tf.Tensor, *seen: tf.Tensor, warming_up: bool) -> list[tf.Tensor]:
        # Schedules count the steps that wait too, so that a run doesn't depend on when they are stored.
        self._agent.exploration_steps.assign_add(waiting)
        drawn = self._draw_ops(seen, waiting, warming_up)
        self._agent.exploration_steps.assign_sub(waiting)
        return drawn

    def _round_ops(self, due: tf.Tensor, rows: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        """Stores, updates and, if observations follow the transitions' leaves, acts."""
        experience, extras = self._agent.trainer.experience, self._agent.trainer.state_extras
        stored = len(experience.transitions.specs) + len(extras)
        self._agent.store_ops(experience.steps(Checked(list(leaves[:stored]), extras))[0], rows)
        report, seen = self._agent.update_ops(due), leaves[stored:]
        return [report, *self._draw_ops(seen, 0, False)] if seen else [report]

    def _draw_ops(self, seen: Sequence[tf.Tensor], waiting: Array, warming_up: bool) -> list[tf.Tensor]:
        agent, schema = self._agent, self._agent.policy.observation_schema
        state = seen[len(schema.specs) :][: len(agent.trainer.state_extras)]
        actions, state = agent.explore_ops(schema.pack(seen), state, seen[-1], waiting, warming_up)
        return [*agent.actions.split(actions), *state]
