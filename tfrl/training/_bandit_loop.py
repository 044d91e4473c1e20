"""Training a bandit on environments that Python steps."""

from typing import Any

from tfrl.envs import Environment
from tfrl.training._loop import Loop
from tfrl.training._trainees import BanditTrainee


class BanditLoop(Loop):
    """The loop that a user would write. Every step is a round, however long the episodes are."""

    _trainee: BanditTrainee

    def __init__(self, trainee: BanditTrainee, env: Environment, steps: int) -> None:
        super().__init__(trainee, env, steps)
        self.stride *= self.agent.workers.count  # A bandit counts every worker's rows.

    def advance(self, most: int) -> int:
        bandit, env = self.agent, self._env
        group: Any = env._group
        contexts = bandit.policy.relevant_part(env._observation(), env.num_envs)
        actions = bandit.policy._run("act", contexts, scored=False, salted=False)[0]
        regrets = group.regret_ops(group.actions.coded([actions])).numpy() if group.has_regret else None
        step, _ = env.step(actions)
        with bandit.call_lock:
            caller = f"Step {env._steps} of the environment"
            leaves = bandit.problem.outcomes(contexts, step.action, step.reward, caller)
            bandit._require_rewards(leaves[-1], caller)
            metrics = bandit._learn(leaves)
        self.env_steps += self.stride
        self._note_episodes(regrets)
        self.latest.update(metrics)
        return 1
