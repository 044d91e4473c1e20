"""The peers, each given the work as tfrl's options describe it. They run in environments without tfrl."""

import importlib
from collections.abc import Callable
from typing import Any

# Takes that many more steps, and returns the number of gradient steps so far.
Trainer = Callable[[int], int]

BASELINES_NAMES = {
    "epochs": "n_epochs",
    "epsilon_end": "exploration_final_eps",
    "epsilon_start": "exploration_initial_eps",
    "rollout_steps": "n_steps",
    "train_every": "train_freq",
}


def baselines(package: str, work: dict[str, Any]) -> Trainer:
    """Stable-Baselines3, or SBX or sb3-contrib, which have its interface."""
    import numpy as np
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    peer = importlib.import_module(package.replace("-rl", "").replace("-", "_"))
    options = {BASELINES_NAMES.get(name, name): value for name, value in work["options"].items()}
    options["policy_kwargs"] = {"net_arch": options.pop("hidden_sizes")}
    if "action_noise" in options:
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, options["action_noise"]))
    if work["agent"] == "DQN":  # They count it in environment steps.
        options["target_update_interval"] *= options["train_freq"] // options["gradient_steps"]
    # For PPO they count epochs.
    each = options["n_steps"] * work["num_envs"] // options["batch_size"] if work["agent"] == "PPO" else 1
    env = make_vec_env(work["env"], work["num_envs"])
    kind, policy = work["agent"], "MlpPolicy"
    if size := options.pop("recurrent_size", None):  # One LSTM for both networks, as in tfrl.
        options["policy_kwargs"] |= {"lstm_hidden_size": size, "shared_lstm": True, "enable_critic_lstm": False}
        kind, policy = "RecurrentPPO", "MlpLstmPolicy"
    model = getattr(peer, kind)(policy, env, seed=work["seed"], device="cpu", **options)

    def train(steps: int) -> int:
        model.learn(steps, reset_num_timesteps=False)
        model.predict(model.observation_space.sample(), deterministic=True)  # Waits for what JAX has queued.
        return int(model._n_updates) * each

    return train


def rejax_ppo(_: str, work: dict[str, Any]) -> Trainer:
    """Its training loop without the evaluations, and for any number of rounds without compiling again."""
    import jax
    import rejax

    options, rollout = work["options"], work["num_envs"] * work["options"]["rollout_steps"]
    ppo = rejax.PPO.create(
        env=work["env"],
        agent_kwargs={"hidden_layer_sizes": options["hidden_sizes"], "activation": "tanh"},
        num_envs=work["num_envs"],
        num_steps=options["rollout_steps"],
        num_epochs=options["epochs"],
        num_minibatches=rollout // options["batch_size"],
    )
    run = jax.jit(lambda state, rounds: jax.lax.fori_loop(0, rounds, lambda _, now: ppo.train_iteration(now), state))
    state = ppo.init_state(jax.random.PRNGKey(work["seed"]))

    def train(steps: int) -> int:
        nonlocal state
        state = jax.block_until_ready(run(state, steps // rollout))
        return int(state.actor_ts.step)

    return train


def tf_agents_sac(_: str, work: dict[str, Any]) -> Trainer:
    """With a step of collecting as one `tf.function`, and a draw with its update as another."""
    import tensorflow as tf
    from tf_agents.agents.ddpg.critic_network import CriticNetwork
    from tf_agents.agents.sac import sac_agent, tanh_normal_projection_network
    from tf_agents.environments import suite_gym, tf_py_environment
    from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
    from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
    from tf_agents.trajectories import trajectory
    from tf_agents.utils import common

    options, env = work["options"], tf_py_environment.TFPyEnvironment(suite_gym.load(work["env"]))
    specs, sizes = (env.observation_spec(), env.action_spec()), options["hidden_sizes"]
    squash = tanh_normal_projection_network.TanhNormalProjectionNetwork
    agent = sac_agent.SacAgent(
        env.time_step_spec(),
        env.action_spec(),
        CriticNetwork(specs, joint_fc_layer_params=sizes),
        ActorDistributionNetwork(*specs, fc_layer_params=sizes, continuous_projection_net=squash),
        *(tf.keras.optimizers.legacy.Adam(3e-4) for _ in range(3)),
        target_update_tau=0.005,
        gamma=0.99,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    buffer, taken = TFUniformReplayBuffer(agent.collect_data_spec, 1, 1_000_000), 0

    @common.function
    def collect() -> None:
        now = env.current_time_step()
        decision = agent.collect_policy.action(now)
        buffer.add_batch(trajectory.from_transition(now, decision, env.step(decision.action)))

    @common.function
    def update() -> None:
        agent.train(buffer.get_next(options["batch_size"], 2)[0])

    def train(steps: int) -> int:
        nonlocal taken
        for _ in range(steps):
            collect()
            taken += 1
            if taken > options["learning_starts"] and taken % options["train_every"] == 0:
                for _ in range(options["gradient_steps"]):
                    update()
        return int(agent.train_step_counter)

    return train
