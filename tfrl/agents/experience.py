"""Experience as users give it, checked and brought into one form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.base.agent import trajectory_spec
from tfrl.buffers.replay import LINK
from tfrl.data import POLICY_STATE, StepType, Trajectory, Transition
from tfrl.internal.aliases import Array, Nest, Spec
from tfrl.specs import Actions
from tfrl.specs.masks import ActionMask
from tfrl.specs.nests import Path, leaves_by_path
from tfrl.specs.validation import BATCH, Layout, Schema

_SEQUENCES = Layout({"BT": "B sequences of T steps"})


class Checked(NamedTuple):
    """Validated experience as flat leaves, with strings replaced by their positions, since XLA has none.

    Any `extras` that came with it are named here, and are the last leaves.
    """

    leaves: list[Array]
    extras: tuple[str, ...] = ()


class Experience:
    """Checks transitions and trajectories for one agent.

    Attributes:
        extras: The specs of what is stored with each transition, by name.
        required: Those of them that the agent can't compute, so that they must come with the experience.
        clips_rewards: Whether rewards are learnt as from -1 to 1.
    """

    def __init__(
        self,
        observation_spec: Spec,
        actions: Actions,
        mask: ActionMask | None,
        *,
        id_limits: Mapping[Path, np.ndarray],
        on_policy: bool,
    ) -> None:
        self.actions, self.mask, self.on_policy = actions, mask, on_policy
        self.clips_rewards = False
        self.extras: dict[str, tf.TensorSpec] = {}
        self.required: dict[str, tf.TensorSpec] = {}
        number, flag = tf.TensorSpec((), tf.float32), tf.TensorSpec((), tf.bool)
        self.transitions = Schema(Transition(observation_spec, actions.spec, number, observation_spec, flag, flag))
        self.trajectories = Schema(trajectory_spec(observation_spec, actions.spec))
        for schema in (self.transitions, self.trajectories):
            schema.limit_ids(id_limits, "observation", "next_observation")

    @property
    def stored_spec(self) -> Transition:
        return self.transitions.coded_spec._replace(extras=self.extras or ())

    def check_transitions(self, transition: object, caller: str, layout: Layout = BATCH) -> Checked:
        """The leaves `[B, ...]` of anything with a `Transition`'s fields."""
        fields = _fields(transition, Transition._fields[:-1], caller)
        leaves = self._checked(self.transitions, fields, caller, layout)
        if self.mask is not None and tf.executing_eagerly():
            steps = self.transitions.pack(leaves)
            self.mask.check(steps.observation, caller)
            self.mask.check(steps.next_observation, caller, "next_observation", steps.terminated | steps.truncated)
            self._require_legal(steps, np.False_, caller)
        return self._with_extras(leaves, getattr(transition, "extras", ()), "extras", caller, layout)

    def check_trajectories(self, trajectory: object, caller: str) -> Checked:
        """The leaves `[B, T, ...]` of anything with a `Trajectory`'s fields."""
        fields = _fields(trajectory, [name for name in Trajectory._fields if name != "policy_info"], caller)
        leaves = self._checked(self.trajectories, fields, caller, _SEQUENCES)
        steps = self.trajectories.pack(leaves)
        if (length := steps.reward.shape[1]) is not None and length < 2:
            raise ValueError(
                f"{caller}: a Trajectory [B, T] holds T - 1 transitions, but T is {length}. Sample with num_steps=2."
            )
        if tf.executing_eagerly():
            for row, step in np.argwhere(steps.next_step_type[:, :-1] != steps.step_type[:, 1:]):
                raise ValueError(
                    f"{caller}: 'next_step_type' is {steps.next_step_type[row, step]} at [{row}, {step}], but "
                    f"the next 'step_type' is {steps.step_type[row, step + 1]}. Add every step in order, "
                    "including the row that goes from LAST to FIRST between episodes."
                )
            for value in steps.discount[(steps.discount < 0) | (steps.discount > 1)]:
                raise ValueError(f"{caller}: 'discount' must be from 0 to 1, but holds {value}.")
            if self.mask is not None:
                self.mask.check(steps.observation, caller, ended=steps.step_type == StepType.LAST)
                self._require_legal(steps, _starts_nothing(steps).numpy(), caller)
        # Off-policy, other libraries' policies record things there that don't concern the agent.
        info = getattr(trajectory, "policy_info", ())
        if POLICY_STATE in self.extras and (POLICY_STATE,) not in dict(leaves_by_path(info)):
            raise ValueError(
                f"{caller}: a recurrent agent needs the state in which each step was taken, as 'policy_info."
                f"{POLICY_STATE}'. collect_policy.action gives it, and collect_data_spec has its spec."
            )
        if not self.on_policy:
            known = info._asdict() if hasattr(info, "_asdict") else info if isinstance(info, Mapping) else {}
            info = {name: known[name] for name in self.required if name in known}
        return self._with_extras(leaves, info, "policy_info", caller, _SEQUENCES)

    def steps(self, given: Checked, *, trajectory: bool = False) -> tuple[Transition, tf.Tensor, tf.Tensor]:
        """A row for each transition, the factor on its gamma, and whether it counts.

        A trajectory gives (T - 1) * B rows, one time step after another. Those that start at LAST don't count.
        """
        schema = self.trajectories if trajectory else self.transitions

        def rows(part: slice) -> tuple[Nest, dict[str, tf.Tensor]]:
            found = [time_major(leaf[:, part]) for leaf in given.leaves] if trajectory else given.leaves
            return schema.pack(found), dict(zip(given.extras, found[len(schema.specs) :], strict=True))

        now, extras = rows(slice(None, -1))
        if not trajectory:
            return self.as_learnt(now._replace(extras=extras)), tf.ones_like(now.reward), tf.ones_like(now.terminated)
        after, ended = rows(slice(1, None))[0].observation, now.next_step_type == StepType.LAST
        steps = Transition(now.observation, now.action, now.reward, after, ended & (now.discount == 0), ended, extras)
        return self.as_learnt(steps), now.discount, now.step_type != StepType.LAST

    def as_learnt(self, steps: Transition) -> Transition:
        return steps._replace(reward=tf.clip_by_value(steps.reward, -1, 1)) if self.clips_rewards else steps

    def is_valid(self, leaves: Sequence[tf.Tensor], *, trajectory: bool) -> tf.Tensor:
        """In a graph, whether the values would have passed the checks made eagerly."""
        schema = self.trajectories if trajectory else self.transitions
        steps = schema.pack(leaves)
        checks = [
            *self.actions.split(self.actions.contains(steps.action)),
            *schema.inspect(leaves[: len(schema.specs)]),
        ]
        if trajectory:
            checks += [
                steps.next_step_type[:, :-1] == steps.step_type[:, 1:],
                steps.discount >= 0,
                steps.discount <= 1,
            ]
        if self.mask is not None:
            if trajectory:
                checks.append(self.mask.has_choice(steps.observation) | (steps.step_type == StepType.LAST))
            else:
                ended = steps.terminated | steps.truncated
                checks += [
                    self.mask.has_choice(steps.observation),
                    self.mask.has_choice(steps.next_observation) | ended,
                ]
            if self.on_policy:
                checks.append(
                    self.mask.allows(steps.observation, steps.action) | (trajectory and _starts_nothing(steps))
                )
        return tf.reduce_all([tf.reduce_all(check) for check in checks])

    def check_ops(self, steps: Transition) -> dict[str, tf.Tensor]:
        """From each fault that an environment's own checks can't know of, to whether these steps are free of it."""
        checks, schema = {}, self.transitions
        if schema.id_limits:
            sound = schema.inspect(schema.flatten(steps._replace(extras=()), "train"))
            embedded = [check for path, check in zip(schema.paths, sound, strict=True) if "observation" in path[0]]
            checks["the observation has an id beyond its Embedding"] = tf.reduce_all(embedded)
        if (mask := self.mask) is not None:
            goes_on = mask.has_choice(steps.next_observation) | steps.terminated | steps.truncated
            problem = f"the mask {mask.key!r} allows no action, but the episode hasn't ended"
            checks[problem] = tf.reduce_all(mask.has_choice(steps.observation) & goes_on)
        return checks

    def _require_legal(self, steps: Any, exempt: np.ndarray | np.bool_, caller: str) -> None:
        """An off-policy agent can learn from any action, but an on-policy one only from what it could have drawn."""
        if self.on_policy and self.mask is not None:
            for index in np.argwhere(~self.mask.allows(steps.observation, steps.action).numpy() & ~exempt):
                raise ValueError(
                    f"{caller}: 'action' at index {index.tolist()} is one that 'observation.{self.mask.key}' forbids."
                )

    def _with_extras(self, leaves: list[Array], given: Nest, field: str, caller: str, layout: Layout) -> Checked:
        if isinstance(given, Mapping):  # A sample of the agent's own buffer may have its links too.
            given = {key: value for key, value in given.items() if key != LINK}
        found = {path[:1] for path, _ in leaves_by_path(given)}
        if not (self.required or (self.extras and found)):
            return Checked(leaves)
        wanted = {name: spec for name, spec in self.extras.items() if name in self.required or (name,) in found}
        schema, sizes = Schema(wanted or self.extras, field), dict(zip(layout.axes, leaves[0].shape, strict=False))
        extras = schema.conform(given, caller, layout._replace(sizes=sizes))
        return Checked(leaves + extras, tuple(name for _, name in schema.paths))

    def _checked(self, schema: Schema, fields: dict[str, Any], caller: str, layout: Layout) -> list[Array]:
        leaves = schema.conform(fields, caller, layout)
        if tf.executing_eagerly():
            self.actions.check(schema.pack(leaves).action, caller)
        return schema.coded(leaves)


def _starts_nothing(trajectory: Trajectory) -> tf.Tensor:
    """`[B, T]`: the rows whose action leads to no transition."""
    length = tf.shape(trajectory.step_type)[1]
    return tf.equal(trajectory.step_type, StepType.LAST) | (tf.range(length) == length - 1)


def time_major(leaf: tf.Tensor) -> tf.Tensor:
    """From `[B, T, ...]` to `[T * B, ...]`."""
    return tf.reshape(tf.transpose(leaf, [1, 0, *range(2, leaf.shape.rank)]), [-1, *leaf.shape[2:]])


def _fields(record: Any, names: Sequence[str], caller: str) -> dict[str, Any]:
    if missing := [name for name in names if not hasattr(record, name)]:
        raise TypeError(
            f"{caller}: expected a tfrl.{'Trajectory' if 'step_type' in names else 'Transition'}, "
            f"but got {type(record).__name__}, which has no {missing[0]!r}."
            + " A buffer gives a pair: the experience, and its ids."
            * (type(record) is tuple and len(record) == 2)
        )
    return {name: getattr(record, name) for name in names}
