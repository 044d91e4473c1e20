"""Gymnasium's CartPole and Pendulum as TensorFlow ops.

Each takes its constants from the gymnasium environment that it copies, and like it computes in float64.
"""

import math
from typing import Any

import gymnasium
import tensorflow as tf
from tensorflow import Tensor

from tfrl.envs._tf_env import Twin
from tfrl.internal.aliases import Nest


class CartPoleTwin(Twin):
    """The state is `[B, 4]`: the cart's position and speed, and the pole's angle and angular speed."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._pays_only_for_falls = bool(env.spec and env.spec.kwargs.get("sutton_barto_reward"))

    def reset(self, num_envs: int, seed: Tensor) -> tuple[Tensor, Tensor]:
        observations = tf.random.stateless_uniform([num_envs, 4], seed, -0.05, 0.05)
        return tf.cast(observations, tf.float64), observations

    def step(self, state: Tensor, actions: Tensor, seed: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        task, (_, speed, angle, spin) = self._task, tf.unstack(state, axis=1)
        sin, cos, force = tf.sin(angle), tf.cos(angle), task.force_mag * (2 * tf.cast(actions, tf.float64) - 1)
        push = (force + task.polemass_length * tf.square(spin) * sin) / task.total_mass
        inertia = task.length * (4 / 3 - task.masspole * tf.square(cos) / task.total_mass)
        spin_change = (task.gravity * sin - cos * push) / inertia
        speed_change = push - task.polemass_length * spin_change * cos / task.total_mass
        state += task.tau * tf.stack([speed, speed_change, spin, spin_change], axis=1)
        fell = (tf.abs(state[:, 0]) > task.x_threshold) | (tf.abs(state[:, 2]) > task.theta_threshold_radians)
        rewards = tf.where(fell, -1.0, 0.0) if self._pays_only_for_falls else tf.ones_like(speed)
        return state, state, rewards, fell


class PendulumTwin(Twin):
    """The state is the angle from upright and the angular speed, each `[B]`."""

    def reset(self, num_envs: int, seed: Tensor) -> tuple[Any, Tensor]:
        angle, spin = tf.unstack(tf.random.stateless_uniform([2, num_envs], seed, -1, 1, tf.float64))
        return self._seen(math.pi * angle, spin)

    def step(self, state: Nest, actions: Tensor, seed: Tensor) -> tuple[Any, Tensor, Tensor, Tensor]:
        task, (angle, spin) = self._task, state
        torque = tf.clip_by_value(actions[:, 0], -task.max_torque, task.max_torque)
        tilt = (angle + math.pi) % (2 * math.pi) - math.pi
        # Gymnasium rounds the torque's terms to float32, and a pendulum magnifies the difference.
        effort, drive = (tf.cast(x, tf.float64) for x in (0.001 * torque**2, 3 / (task.m * task.l**2) * torque))
        costs = tf.square(tilt) + 0.1 * tf.square(spin) + effort
        spin += (3 * task.g / (2 * task.l) * tf.sin(angle) + drive) * task.dt
        spin = tf.clip_by_value(spin, -task.max_speed, task.max_speed)
        return *self._seen(angle + spin * task.dt, spin), -costs, tf.zeros_like(costs, tf.bool)

    def _seen(self, angle: Tensor, spin: Tensor) -> tuple[Any, Tensor]:
        return (angle, spin), tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)
