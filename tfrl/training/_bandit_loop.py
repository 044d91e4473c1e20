"""Training a bandit on environments that Python steps."""

from tfrl.training._loop import Loop
from tfrl.training._trainees import BanditTrainee


class BanditLoop(Loop):
    """The loop that a user would write. Every step is a round, however long the episodes are."""

    _trainee: BanditTrainee

    def advance(self, most: int) -> int:
        bandit, env = self._trainee.agent, self._env
        contexts = bandit.policy._relevant(env._observation(), env.num_envs)
        step, _ = env.step(bandit.policy.act(contexts))
        with bandit._lock:
            caller = f"Step {env._steps} of the environment"
            metrics = bandit._learn(bandit._problem.outcomes(contexts, step.action, step.reward, caller), caller)
        self.env_steps += env.num_envs
        self._note_episodes()
        self._latest.update(metrics)
        return 1
