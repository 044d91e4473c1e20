"""Peak memory while agents are built, trained and dropped in one process, as in a sweep. Needs Linux."""

import gc
import resource

import tfrl


def main() -> None:
    env = tfrl.envs.make("Pendulum-v1", seed=0)
    for i in range(1, 31):
        options = {"seed": i, "learning_rate": 1e-4 * i, "gamma": 1 - 0.001 * i, "tau": 0.001 * i}
        agent = tfrl.agents.SAC(env.observation_spec, env.action_spec, **options)
        tfrl.train(agent, env, 110, progress=False)
        del agent
        gc.collect()
        if i == 1 or i % 5 == 0:
            print(f"{i:2} agents: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
