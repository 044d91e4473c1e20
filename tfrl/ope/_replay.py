"""Replay evaluation of a bandit that learns (Li, Chu, Langford and Wang, 2011, arXiv:1003.5956)."""

import dataclasses
import math

import numpy as np
from scipy import special

from tfrl.bandits import Bandit
from tfrl.internal import checks
from tfrl.logs import Log
from tfrl.logs.for_agents import observations_for
from tfrl.specs.nests import rows_of
from tfrl.tables.column import Column


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
    """The result of `replay`: the rounds that the bandit played.

    Attributes:
        rows: The log's rows in which it chose the logged action, in order.
        rewards: The rewards of these rows.
        lower: The lower end of a 95% interval of its expected mean reward in these rounds. Another run would learn
            differently, which the interval leaves out.
        upper: The upper end.
    """

    rows: np.ndarray
    rewards: np.ndarray
    lower: float
    upper: float

    @property
    def mean(self) -> float:
        """The mean reward, or NaN if no round was played."""
        return float(self.rewards.mean()) if len(self.rewards) else math.nan

    def __repr__(self) -> str:
        return f"Replay(mean={self.mean:.4g}, lower={self.lower:.4g}, upper={self.upper:.4g}, rounds={len(self.rows)})"


def replay(bandit: Bandit, log: Log, *, batch_size: int = 1) -> Replay:
    """Lets a bandit play and learn on a uniform log, as it would have live. The bandit keeps what it learns.

    A row is a round if the bandit chooses the logged action, and is skipped if not. N rows give about N / K rounds.

    Args:
        bandit: A bandit whose arms are the log's actions.
        log: A log of a policy that took each of the K arms with probability 1 / K.
        batch_size: How many rounds are played between updates.

    Returns:
        The rounds that were played, with their mean reward and its interval.

    Example:
        >>> tfrl.ope.replay(tfrl.bandits.LinUCB(log.observation_spec, log.action_spec), log).mean
    """
    batch_size = checks.count("batch_size", batch_size)
    if not (isinstance(bandit, Bandit) and isinstance(log, Log)):
        raise TypeError(f"replay takes a bandit and a Log, but got {type(bandit).__name__} and {type(log).__name__}.")
    if log.num_episodes < len(log) or log.probabilities is None:
        raise ValueError("replay needs a bandit log, with one step in each episode, and with its probabilities.")
    arms, probs = int(bandit.problem.live.sum()), log.probabilities
    remedy = " Replay needs a uniform log. To judge a fixed policy from another, use tfrl.ope.compare."
    uniform = np.abs(probs * arms - 1) < 0.02
    Column(probs, "the probability", log.meta.where).require(uniform, probs, f"1/{arms}", remedy)
    contexts = observations_for(bandit.policy, log)
    bandit.inputs.outcomes(contexts, log.actions, log.rewards, "replay")  # Refuses a bad row before any is learnt.

    played: list[int] = []
    start = learnt = 0
    while start < len(log):
        # Decisions beyond the round that completes a batch were made too early, and are thrown away.
        window, wanted = slice(start, start + 2 * arms * batch_size), learnt + batch_size - len(played)
        agreed = start + np.flatnonzero(bandit.choose(rows_of(contexts, window)).action == log.actions[window])[:wanted]
        played += agreed.tolist()
        start = agreed[-1] + 1 if len(agreed) == wanted else window.stop
        if (len(agreed) == wanted or start >= len(log)) and (rows := played[learnt:]):
            bandit.update(rows_of(contexts, rows), log.actions[rows], log.rewards[rows])
            learnt = len(played)
    rewards = log.rewards[played]
    return Replay(np.array(played, np.int64), rewards, *_interval(rewards, log.rewards.min(), log.rewards.max()))


def _interval(rewards: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """A normal interval, after adding two rounds at each end of the range, for rare clicks (Agresti and Coull)."""
    padded = np.concatenate([rewards, [low, low, high, high]])
    reach = special.ndtri(0.975) * padded.std() / math.sqrt(len(padded))
    return float(max(padded.mean() - reach, low)), float(min(padded.mean() + reach, high))
