"""TF-Agents' and dm_env's interfaces, as thin adapters. Nothing else in tfrl knows of them."""

import contextlib
import inspect
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.data import StepType, Trajectory
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs.nests import map_leaves

__all__ = ["PolicyStep", "TimeStep", "from_transition"]


class TimeStep(NamedTuple):
    """What an environment gives in TF-Agents: an observation, with the reward and the discount that led to it.

    An episode that reaches `LAST` with a discount of 0 has terminated, and with any other was truncated. The four
    constructors make one environment's step.

    Example:
        >>> agent.policy.action(tfrl.TimeStep.restart(observation)).action
    """

    step_type: Nest
    reward: Nest
    discount: Nest
    observation: Nest

    @classmethod
    def restart(cls, observation: Nest) -> "TimeStep":
        """The first step of an episode."""
        return cls(StepType.FIRST, np.float32(0), np.float32(1), observation)

    @classmethod
    def transition(cls, observation: Nest, reward: float, discount: float = 1.0) -> "TimeStep":
        """A step after which the episode goes on."""
        return cls(StepType.MID, np.float32(reward), np.float32(discount), observation)

    @classmethod
    def termination(cls, observation: Nest, reward: float) -> "TimeStep":
        """The last step of an episode that has reached its end."""
        return cls(StepType.LAST, np.float32(reward), np.float32(0), observation)

    @classmethod
    def truncation(cls, observation: Nest, reward: float, discount: float = 1.0) -> "TimeStep":
        """The last step of an episode that was stopped, as by a time limit."""
        return cls(StepType.LAST, np.float32(reward), np.float32(discount), observation)

    def is_first(self) -> Array:
        """Whether it starts an episode."""
        return self.step_type == StepType.FIRST

    def is_mid(self) -> Array:
        """Whether it neither starts nor ends one."""
        return self.step_type == StepType.MID

    def is_last(self) -> Array:
        """Whether it ends an episode."""
        return self.step_type == StepType.LAST


class PolicyStep(NamedTuple):
    """What `policy.action` returns.

    Attributes:
        action: A tensor.
        state: For the next call.
        info: `{"log_prob": ...}` from an on-policy agent's `collect_policy`, with "policy_state" if that is
            recurrent, and otherwise `()`.
    """

    action: Nest
    state: Nest = ()
    info: Nest = ()


def from_transition(time_step: TimeStep, action_step: PolicyStep, next_time_step: TimeStep) -> Trajectory:
    """One row of a `Trajectory`, for a buffer whose spec is `agent.collect_data_spec`."""
    return Trajectory(
        time_step.step_type,
        time_step.observation,
        action_step.action,
        action_step.info,
        next_time_step.step_type,
        next_time_step.reward,
        next_time_step.discount,
    )


def require_time_step(given: object) -> None:
    if not (hasattr(given, "step_type") and hasattr(given, "observation")):
        raise TypeError(f"action takes a tfrl.TimeStep, but got {type(given).__name__}. For an observation, use act.")


def as_tensors(values: Nest, spec: Spec) -> Nest:
    return map_leaves(lambda leaf, value: tf.convert_to_tensor(value, leaf.dtype), spec, values)


def policy_step(policy: Any, time_step: TimeStep) -> PolicyStep:
    """`Policy.action`, for a policy without a state."""
    require_time_step(time_step)
    observation = time_step.observation
    if not tf.executing_eagerly():
        action = policy(observation)
        log_prob = policy.log_prob(observation, action) if policy.reports_log_prob else None
    elif policy.reports_log_prob:
        action, probability = policy.choose(observation)
        log_prob = np.log(probability)
    else:
        action, log_prob = policy.act(observation), None
    info = () if log_prob is None else {"log_prob": tf.cast(log_prob, tf.float32)}
    return PolicyStep(as_tensors(action, policy.action_spec), (), info)


def refuse_time_step(given: object, remedy: str) -> None:
    """For a call that takes an observation, or its spec."""
    if getattr(given, "_fields", None) == TimeStep._fields:
        raise TypeError(f"Expected an observation or its spec, but got a TimeStep. {remedy}")


def restarted(ended: np.ndarray, state: Nest, start: Nest) -> Nest:
    """A batch of states, with `start` in the rows whose episode has `ended`."""
    return map_leaves(lambda now, new: np.where(ended.reshape(-1, *[1] * (new.ndim - 1)), new, now), state, start)


def gives_time_steps(env: object) -> bool:
    """Whether it has TF-Agents' or dm_env's interface."""
    return all(callable(getattr(env, name, None)) for name in ("reset", "step", "observation_spec", "action_spec"))


class TimeStepEnv(gymnasium.Env[Any, Any]):
    """Such an environment as a gymnasium one. Its own attributes and methods show through."""

    def __init__(self, env: Any) -> None:
        self.inner, self._batched = env, getattr(env, "batch_size", None) is not None
        if self._batched and env.batch_size != 1:
            raise ValueError(
                f"{type(env).__name__} steps a batch of {env.batch_size}. Give a function that makes one environment, "
                "and num_envs."
            )
        self.observation_space, self.action_space = _space(env.observation_spec()), _space(env.action_spec(), True)
        self.metadata = {"render_modes": ["rgb_array"] if hasattr(env, "render") else []}
        self.render_mode = next(iter(self.metadata["render_modes"]), None)
        self._warned = False

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("inner"), name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Nest, dict[str, Any]]:
        if seed is not None and callable(getattr(self.inner, "seed", None)):
            with contextlib.suppress(NotImplementedError):  # TF-Agents' base class has the method, and raises that.
                self.inner.seed(seed)
        return self._one(self.inner.reset().observation), self._info()

    def step(self, action: Nest) -> tuple[Nest, Any, bool, bool, dict[str, Any]]:
        found = self.inner.step(map_leaves(lambda x: np.asarray(x)[None], action) if self._batched else action)
        if not hasattr(found, "step_type"):
            raise TypeError(f"{type(self.inner).__name__}.step must return a TimeStep, but returned {found!r}.")
        step_type, reward, discount = self._one((found.step_type, found.reward, found.discount))
        last = bool(step_type == StepType.LAST)
        if not (last or discount == 1 or self._warned):
            self._warned = True
            warnings.warn(
                f"{type(self.inner).__name__} gives the discount {discount} within an episode, but only the agent's "
                "gamma discounts. Multiply gamma by it.",
                stacklevel=2,
            )
        terminated = last and bool(discount == 0)
        return self._one(found.observation), reward, terminated, last and not terminated, self._info()

    def render(self) -> Any:
        takes_mode = "mode" in inspect.signature(self.inner.render).parameters
        return self._one(self.inner.render(**({"mode": "rgb_array"} if takes_mode else {})))

    def close(self) -> None:
        getattr(self.inner, "close", tuple)()

    def _one(self, values: Nest) -> Nest:
        return map_leaves(lambda x: np.asarray(x)[0] if self._batched else np.asarray(x), values)

    def _info(self) -> dict[str, Any]:
        info = None
        with contextlib.suppress(NotImplementedError):
            info = self.inner.get_info() if hasattr(self.inner, "get_info") else None
        return dict(self._one(info) if self._batched else info) if isinstance(info, Mapping) else {}


def _space(spec: Spec, choices: bool = False) -> gymnasium.Space[Any]:
    """Bounded integers are `choices` in an action, and numbers in an observation unless they have `num_values`."""
    if isinstance(spec, Mapping) or hasattr(spec, "_asdict"):
        parts = spec if isinstance(spec, Mapping) else spec._asdict()
        return spaces.Dict({key: _space(part, choices) for key, part in parts.items()})
    if isinstance(spec, list | tuple):
        return spaces.Tuple([_space(part, choices) for part in spec])
    shape, dtype = tuple(spec.shape), np.dtype(tf.as_dtype(spec.dtype).as_numpy_dtype)
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, np.int8)
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = (
        np.full(shape, getattr(spec, name, end), dtype) for name, end in zip(("minimum", "maximum"), ends, strict=True)
    )
    named = hasattr(spec, "minimum") and (choices or (hasattr(spec, "num_values") and not hasattr(spec, "check_array")))
    if dtype.kind == "f" or not named:
        return spaces.Box(low, high, shape, dtype.type)
    counts = high.astype(np.int64) - low + 1
    if shape:
        return spaces.MultiDiscrete(counts, dtype.type, start=low)
    return spaces.Discrete(int(counts), start=int(low), dtype=dtype.type)
