"""A batch of environments that resets itself."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.data import Transition
from tfrl.envs.groups import Group, Outcome
from tfrl.internal.aliases import Json, Nest, Spec
from tfrl.internal.runtime.random import derive
from tfrl.specs import Actions, CategoricalSpec
from tfrl.specs.validation import Layout, Schema

_SIGNALS = Schema(
    {
        "reward": tf.TensorSpec((), tf.float32),
        "terminated": tf.TensorSpec((), tf.bool),
        "truncated": tf.TensorSpec((), tf.bool),
    }
)

# Who last reset each gymnasium environment. When `evaluate` borrows one from training, this is how
# training finds out that its episodes are gone.
_drivers: "weakref.WeakValueDictionary[int, Environment]" = weakref.WeakValueDictionary()


class Episode(NamedTuple):
    env: int
    total: float
    length: int


class Environment:
    """A batch of environments, from `tfrl.envs.make`. All inputs and outputs have a leading axis of `num_envs`.

    Example:
        >>> observations = env.reset()
        >>> transition, observations = env.step(agent.collect_policy.act(observations))
    """

    action_mask: str | None = None  # The key in an observation of the legal actions, if not all are.
    rows_with_blanks: Nest = None  # Internal. Of a table: observations with a blank in each place that has one.
    recipe: dict[str, Any] | None = None  # If they are plain data, the arguments that make the task again.
    _branch: str | None = None
    displaced = False  # Whether another `Environment` has reset the same environments since.

    def __init__(self, group: Group, seed: int | None) -> None:
        self.group = group
        self._layout = Layout({"B": "a row for each environment"}, {"B": group.size})
        self._seeds = None if seed is None else _generator(seed)
        self._current: list[np.ndarray] | None = None  # None until reset, and after a step that failed.
        self.steps_taken = 0
        self.episode_returns, self.episode_steps = np.zeros(group.size), np.zeros(group.size, np.int64)
        self.finished: list[Episode] = []  # The episodes that the last step ended.
        self.last_outcome: Outcome | None = None

    @property
    def observation_spec(self) -> Spec:
        """The spec of one observation."""
        return self.group.observations.spec

    @property
    def action_spec(self) -> Spec:
        """The spec of one action."""
        return self.group.actions.spec

    @property
    def num_envs(self) -> int:
        """How many environments step together."""
        return self.group.size

    @property
    def wants_clipped_rewards(self) -> bool:
        """Internal: whether it is usual to clip its rewards for learning."""
        return self.group.is_atari()

    def reset(self, seed: int | None = None) -> Nest:
        """Starts a new episode in every environment, and returns the observations. A `seed` reseeds them."""
        if seed is not None:
            self._seeds = _generator(seed)
        self._current = None
        self._take_over()
        seeds = None if self._seeds is None else self._seeds.integers(2**31, size=self.num_envs).tolist()
        self._current = self.group.observations.check(self.group.reset(seeds), "The environment's reset", self._layout)
        self.episode_returns[:], self.episode_steps[:] = 0, 0
        return self.current_observations()

    def step(self, actions: Nest) -> tuple[Transition, Any]:
        """Takes one step in every environment. Returns the transitions, and the observations to act on next.

        Where an episode ends, the transition has its true last observation, and the observation to act on
        is the first of the next episode.
        """
        if not tf.executing_eagerly():
            raise TypeError("step returns NumPy values. Inside a tf.function, call a TFEnv's own reset and step.")
        group = self.group
        actions = [np.array(leaf) for leaf in group.actions.conform(actions, "step", self._layout)]
        if isinstance(self.action_spec, CategoricalSpec):
            Actions(self.action_spec).check(actions[0], "step")
        before = self.current_observations()
        after, reward, terminated, truncated = self.step_leaves(actions)
        reached = group.observations.pack([leaf.copy() for leaf in after])
        transition = Transition(before, group.actions.pack(actions), reward, reached, terminated, truncated)
        return transition, self.current_observations()

    def render(self) -> Any:
        """What each environment's `render` gives. With `render_mode="rgb_array"`, that is `[num_envs, H, W, 3]`."""
        frames = self.call("render")
        return np.stack(frames) if all(isinstance(frame, np.ndarray) for frame in frames) else frames

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each environment, or reads an attribute, through any wrappers. Returns all the results.

        Example:
            >>> env.call("set_difficulty", 3)
        """
        if name in ("reset", "step"):
            raise ValueError(f"call can't {name} the environments behind the wrapper's back. Use its own {name}.")
        if name == "render" and self._current is None:
            self.reset()
        return self.group.call(name, *args, **kwargs)

    def close(self) -> None:
        """Closes the environments."""
        self.group.close()

    def __repr__(self) -> str:
        return (
            f"Environment(num_envs={self.num_envs}, observation_spec={self.observation_spec!r}, "
            f"action_spec={self.action_spec!r})"
        )

    def step_leaves(self, actions: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Internal: `step` on flat leaves, after `current_leaves`. Returns next leaves, rewards and both flags."""
        group, layout = self.group, self._layout
        self._current = None
        self.steps_taken += 1
        self.last_outcome = outcome = group.step(actions)

        caller = f"Step {self.steps_taken} of the environment"
        after = group.observations.check(outcome.observations, caller, layout)
        reward, terminated, truncated = _SIGNALS.check(outcome[1:4], caller, layout)
        self.episode_returns += outcome.rewards
        self.episode_steps += 1
        if outcome.restarted is None:
            self.finished, self._current = [], after
        else:
            ended = np.flatnonzero(terminated | truncated)
            self.finished = [Episode(int(i), float(self.episode_returns[i]), int(self.episode_steps[i])) for i in ended]
            self.episode_returns[ended], self.episode_steps[ended] = 0, 0
            self._current = group.observations.check(outcome.restarted, f"{caller}, on reset", layout)
        return after, reward, terminated, truncated

    def current_leaves(self) -> list[np.ndarray]:
        """Internal: the observations to act on, after a reset if the episodes were lost. Don't edit them."""
        if self._current is None:
            self.reset()
        elif self.displaced:
            self._seeds = self._seeds or np.random.default_rng()  # Or the borrower's seed would decide what follows.
            self.reset()
        return self._current or []

    def check_actions(self, actions: list[np.ndarray]) -> list[np.ndarray]:
        """Internal: the leaves of an agent's actions, as `step_leaves` takes them."""
        return self.group.actions.check(actions, "The agent", self._layout)

    def hand_to_graph(self) -> np.ndarray:
        """Internal: a compiled loop takes over. Until `take_from_graph`, as after Ctrl-C, the episodes count as lost.

        Returns their returns so far.
        """
        self.current_leaves()
        self._current = None
        return self.episode_returns

    def take_from_graph(self, observations: list[np.ndarray], returns: np.ndarray, lengths: np.ndarray) -> None:
        """Internal: continues the episodes from where a compiled loop left them."""
        self._current = self.group.observations.decoded(observations)
        self.episode_returns, self.episode_steps = returns, lengths

    def _take_over(self) -> None:
        for core in map(id, self.group.cores):
            _drivers.get(core, self).displaced = True
            _drivers[core] = self
        self.displaced = False

    def current_observations(self) -> Nest:
        """Internal: a copy of the observations to act on, as a nest."""
        return self.group.observations.pack([leaf.copy() for leaf in self.current_leaves()])

    def seed_by_default(self, seed: int | None) -> None:
        """Internal: seeds it, unless it has a seed."""
        if self._seeds is None and seed is not None:
            self._seeds = _generator(seed)

    def fork(self, branch: str) -> None:
        """Internal: gives a worker episodes of its own. Workers run one script, and so all give the same seed."""
        if self._branch is None and self._seeds is not None:
            self._seeds, self._current = _generator(derive(int(self._seeds.integers(2**31)), branch)), None
        self._branch = branch

    def bookmark(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Internal: its state for a save, as plain data and tensors. For gymnasium, that is only the seeds."""
        task, variables = self.group.state()
        plain = {"seeds": self._seeds and self._seeds.bit_generator.state, "steps": self.steps_taken}
        if task is None or self._current is None:
            return plain, {}
        tensors = {str(i): variable.read_value() for i, variable in enumerate(variables)}
        return plain | {"task": [task, self.recipe]}, tensors | {"totals": self.episode_returns}

    def go_to(self, plain: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        """Internal: resumes from a `bookmark` of the same task. For any other, it starts episodes with new seeds."""
        group: Any = self.group
        task, variables = group.state()
        if plain["seeds"] is not None:
            self._seeds = np.random.default_rng(0)
            self._seeds.bit_generator.state = plain["seeds"]
        if plain.get("task") != [task, self.recipe]:
            self._current = None
            return
        for i, variable in enumerate(variables):
            variable.assign(arrays[str(i)])
        self._take_over()
        self.steps_taken, self.episode_returns, self.episode_steps = (
            plain["steps"],
            arrays["totals"],
            group.lengths.numpy(),
        )
        self._current = group.observations.decoded([leaf.numpy() for leaf in group.observation_ops()])

    def borrow(self, seed: int | None) -> "Environment":
        """Internal: a second wrapper of the same environments. Its seed doesn't affect this one's later episodes."""
        if seed is None and self._seeds is not None:
            seed = int(self._seeds.integers(2**31))
        elif seed is not None and self._seeds is None:
            self._seeds = np.random.default_rng()
        return Environment(self.group, seed)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, "environment"))
