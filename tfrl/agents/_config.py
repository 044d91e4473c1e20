"""The options that deep agents share."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import keras
import tensorflow as tf

from tfrl.base.options import NetworkOptions, Options, makes_layers, option, share
from tfrl.internal.aliases import Spec
from tfrl.internal.checks import count, flag, fraction, integer, optional

Model: TypeAlias = Callable[[Spec, int], keras.Layer]
_model = makes_layers("(spec, outputs) to a new Keras model")
_ROUNDS = {"train_every", "gradient_steps"}


def _device(name: str, value: Any) -> str:
    known = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
    short = str(value).upper().removeprefix("/").removeprefix("DEVICE:")
    if not any(device.endswith((short, f"{short}:0")) and short[:1].isalpha() for device in known):
        raise ValueError(f"{name} must be one of the devices {known}, but is {value!r}.")
    return short


def _below_1(name: str, value: Any) -> float:
    if (number := fraction(name, value)) == 1:
        raise ValueError(f"{name} must be below 1.")
    return number


def _keys(name: str, value: Any) -> Any:
    if value is False:
        return False
    if not (isinstance(value, list | tuple) and all(isinstance(key, str | int) for key in value)):
        raise TypeError(f"{name} must be a list of the observation's keys, such as ['user'], but is {value!r}.")
    return tuple(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig(NetworkOptions):
    """The options of every deep agent. `dataclasses.fields` gives each one's help in its metadata."""

    gamma: float = option(0.99, fraction, "The discount for each step.")
    normalize_observations: bool = option(
        False, flag, "Standardise numbers, but not categories or images, by running statistics."
    )
    clip_rewards: bool | None = option(
        None, optional(flag), "Learn from rewards clipped to [-1, 1]; scores stay as they are. By default, on Atari."
    )
    adam_beta_1: float = option(
        0.9, _below_1, "With optimizer='adam', the share of its mean gradient that a step keeps."
    )
    network: Model | None = option(
        None, optional(_model), "A function (spec, outputs) to a whole Keras model, in place of the dense layers."
    )
    raw_inputs: tuple[str, ...] | Literal[False] = option(
        (), _keys, "The observation's keys whose values reach the networks as they are: no one-hot, no scaling."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Options):
    """A further base for the config of an agent with both kinds of network."""

    actor: Model | None = option(None, optional(_model), "As network, for the actor alone.")
    critic: Model | None = option(None, optional(_model), "As network, for the critics and value networks alone.")
    share_encoder: bool = option(False, flag, "Give the actor and the critics one encoder.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    """The options of every agent that learns from a replay buffer."""

    normalize_rewards: bool = option(
        False, flag, "Divide rewards by the running mean size of those that aren't 0, as batches are drawn."
    )
    buffer_size: int = option(1_000_000, count, "How many transitions the buffer holds.")
    buffer_device: str | None = option(
        None,
        optional(_device),
        "Where the buffer is, such as CPU for one that a GPU can't hold. By default, with the agent.",
    )
    share_frames: bool = option(True, flag, "Store each frame of an image once, however many transitions have it.")
    learning_starts: int = option(
        100, integer, "Transitions that tfrl.train collects before it learns, with uniform actions if it never has."
    )
    train_every: int = option(1, count, "Transitions, over all environments, between rounds of learning.")
    gradient_steps: int = option(1, count, "Gradient steps in each round.")
    group_updates: int = option(
        1,
        count,
        "tfrl.train puts rounds off until they have this many gradient steps. 1 if you give either of the two above.",
    )
    target_update_interval: int = option(1, count, "Gradient steps between moves of the target networks.")
    tau: float = option(0.005, share, "How far each move takes a target network; 1 copies.")
    n_step: int = option(1, count, "Rewards summed in each target before it bootstraps; fewer at an episode's end.")
    prioritized: bool = option(False, flag, "Replay a transition more often if its last error was large.")
    priority_exponent: float = option(
        0.6, fraction, "If prioritized, its probability goes with that error to this power."
    )
    importance_exponent: float = option(
        0.4, fraction, "If prioritized, how far weights make up for those probabilities at first; 1 does so fully."
    )
    importance_steps: int = option(100_000, count, "Gradient steps over which that rises to 1, in a straight line.")
    hindsight: bool = option(False, flag, "In a goal environment, replay steps as if later results had been the goal.")
    hindsight_probability: float = option(0.8, fraction, "With hindsight, the share of a batch that gets such a goal.")

    def __init_subclass__(cls) -> None:
        """A config with rounds of its own keeps them, as an agent does that is given them."""
        if "group_updates" not in vars(cls) and vars(cls).keys() & _ROUNDS:
            cls.__annotations__["group_updates"], cls.group_updates = int, 1
        super().__init_subclass__()

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().implied_by(given) | ({"group_updates": 1} if given.keys() & _ROUNDS else {})


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(AgentConfig):
    """The options of every agent that learns from its latest rollout, and then drops it."""

    rollout_steps: int = option(512, count, "Steps of each environment between rounds of learning.")
    epochs: int = option(10, count, "Passes over the rollout, in shuffled minibatches, in each round.")
    gae_lambda: float = option(0.95, fraction, "Takes advantages from one-step errors (0) to whole returns (1).")
    sequence_length: int = option(
        32,
        count,
        "If it is recurrent, the steps in a row that a minibatch takes, and that gradients flow back through.",
    )
    normalize_rewards: bool = option(
        True, flag, "Divide rewards by the running root mean square of the discounted return."
    )
