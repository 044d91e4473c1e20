"""A batch of environments that resets itself."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.data import Transition
from tfrl.envs.groups import Group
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
    """What `tfrl.envs.make` returns. Everything that goes in or out has a leading axis of `num_envs`."""

    _action_mask: str | None = None  # The key in an observation of the legal actions, if not all are.
    _recipe: dict[str, Any] | None = None  # If they are plain data, the arguments that make the task again.
    _branch: str | None = None
    _displaced = False  # Whether another has reset its environments since it did.

    def __init__(self, group: Group, seed: int | None) -> None:
        self._group = group
        self._layout = Layout({"B": "a row for each environment"}, {"B": group.size})
        self._seeds = None if seed is None else _generator(seed)
        self._current: list[np.ndarray] | None = None  # None until reset, and after a step that failed.
        self._steps = 0
        self._totals, self._lengths = np.zeros(group.size), np.zeros(group.size, np.int64)
        self._finished: list[Episode] = []  # The episodes that the last step ended.

    @property
    def observation_spec(self) -> Any:
        return self._group.observations.spec

    @property
    def action_spec(self) -> Any:
        return self._group.actions.spec

    @property
    def num_envs(self) -> int:
        return self._group.size

    def reset(self, seed: int | None = None) -> Any:
        """Starts a new episode in every environment, and returns the observations."""
        if seed is not None:
            self._seeds = _generator(seed)
        self._current = None
        self._take_over()
        seeds = None if self._seeds is None else self._seeds.integers(2**31, size=self.num_envs).tolist()
        self._current = self._group.observations.check(
            self._group.reset(seeds), "The environment's reset", self._layout
        )
        self._totals[:], self._lengths[:] = 0, 0
        return self._observation()

    def step(self, actions: Any) -> tuple[Transition, Any]:
        """Takes one step in every environment. Returns the transitions, and the observations to act on next.

        Where an episode ends, the transition has its true last observation, and the observation to act on
        is the first of the next episode.
        """
        if not tf.executing_eagerly():
            raise TypeError("step returns NumPy values. Inside a tf.function, call a TFEnv's own reset and step.")
        group = self._group
        actions = [np.array(leaf) for leaf in group.actions.conform(actions, "step", self._layout)]
        if isinstance(self.action_spec, CategoricalSpec):
            Actions(self.action_spec).check(actions[0], "step")
        before = self._observation()
        after, reward, terminated, truncated = self._step(actions)
        reached = group.observations.pack([leaf.copy() for leaf in after])
        transition = Transition(before, group.actions.pack(actions), reward, reached, terminated, truncated)
        return transition, self._observation()

    def close(self) -> None:
        self._group.close()

    def __repr__(self) -> str:
        return (
            f"Environment(num_envs={self.num_envs}, observation_spec={self.observation_spec!r}, "
            f"action_spec={self.action_spec!r})"
        )

    def _step(self, actions: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """`step` on checked leaves, after `_leaves`. Returns the leaves reached, the rewards and the two flags."""
        group, layout = self._group, self._layout
        self._current = None
        self._steps += 1
        outcome = group.step(actions)

        caller = f"Step {self._steps} of the environment"
        after = group.observations.check(outcome.observations, caller, layout)
        reward, terminated, truncated = _SIGNALS.check(outcome[1:4], caller, layout)
        self._totals += outcome.rewards
        self._lengths += 1
        if outcome.restarted is None:
            self._finished, self._current = [], after
        else:
            ended = np.flatnonzero(terminated | truncated)
            self._finished = [Episode(int(i), float(self._totals[i]), int(self._lengths[i])) for i in ended]
            self._totals[ended], self._lengths[ended] = 0, 0
            self._current = group.observations.check(outcome.restarted, f"{caller}, on reset", layout)
        return after, reward, terminated, truncated

    def _leaves(self) -> list[np.ndarray]:
        """The observations to act on, after a reset if the episodes in progress were lost. Don't edit them."""
        if self._current is None:
            self.reset()
        elif self._displaced:
            self._seeds = self._seeds or np.random.default_rng()  # Or the borrower's seed would decide what follows.
            self.reset()
        return self._current or []

    def _take_over(self) -> None:
        for core in map(id, self._group.cores):
            _drivers.get(core, self)._displaced = True
            _drivers[core] = self
        self._displaced = False

    def _observation(self) -> Any:
        return self._group.observations.pack([leaf.copy() for leaf in self._leaves()])

    def _seed_by_default(self, seed: int | None) -> None:
        if self._seeds is None and seed is not None:
            self._seeds = _generator(seed)

    def _fork(self, branch: str) -> None:
        """Workers run one script, and so make environments with one seed. Each needs episodes of its own."""
        if self._branch is None and self._seeds is not None:
            self._seeds, self._current = _generator(derive(int(self._seeds.integers(2**31)), branch)), None
        self._branch = branch

    def _bookmark(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Where its episodes have got to, as plain data and as tensors. Of gymnasium's, only the seeds are known."""
        task, variables = self._group.state()
        plain = {"seeds": self._seeds and self._seeds.bit_generator.state, "steps": self._steps}
        if task is None or self._current is None:
            return plain, {}
        tensors = {str(i): variable.read_value() for i, variable in enumerate(variables)}
        return plain | {"task": [task, self._recipe]}, tensors | {"totals": self._totals}

    def _go_to(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Goes on from a `_bookmark` of the same task. Otherwise new episodes start, which don't repeat the old."""
        group: Any = self._group
        task, variables = group.state()
        if plain["seeds"] is not None:
            self._seeds = np.random.default_rng(0)
            self._seeds.bit_generator.state = plain["seeds"]
        if plain.get("task") != [task, self._recipe]:
            self._current = None
            return
        for i, variable in enumerate(variables):
            variable.assign(arrays[str(i)])
        self._take_over()
        self._steps, self._totals, self._lengths = plain["steps"], arrays["totals"], group.lengths.numpy()
        self._current = group.observations.decoded([leaf.numpy() for leaf in group.observation_ops()])

    def _borrow(self, seed: int | None) -> "Environment":
        """Another driver of the same environments, whose seed leaves no trace on this one's later episodes."""
        if seed is None and self._seeds is not None:
            seed = int(self._seeds.integers(2**31))
        elif seed is not None and self._seeds is None:
            self._seeds = np.random.default_rng()
        return Environment(self._group, seed)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, "environment"))
