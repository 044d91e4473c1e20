"""How often `compare` names a wrong winner, and how often it sees a real gain. intervals.py runs it.

A trial draws a log, with or without a real gain, and gives the verdicts on it and the policies' true gains.
Where a log has probabilities, only `dr` is run, since it gives the verdict.
"""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from known_values import HEAVY, JUDGED, LOGGING, MEANS, RARE, SETTINGS, UNIFORM, Case, bandit_case, draw, users_case

import tfrl

Findings = list[tuple[str, float]]


def judge(case: Case) -> Findings:
    report = tfrl.ope.compare(tfrl.logs.from_arrays(**case.arrays), {"": case.chances.__getitem__}, case.gamma, ["dr"])
    return [(report.verdicts[""], case.value - case.logging_value)]


def plain(rng: np.random.Generator, gain: bool) -> Findings:
    means = 0.4 + (MEANS - 0.4) * 0.6 * gain
    return judge(bandit_case(rng, 2000, LOGGING, JUDGED, means))


def rare_clicks(rng: np.random.Generator, gain: bool, logging: Any) -> Findings:
    best = np.eye(3)[MEANS.argmax(axis=1)]
    return judge(bandit_case(rng, 20_000, logging, best, RARE if gain else np.full((3, 3), 0.005)))


def episodes(rng: np.random.Generator, gain: bool) -> Findings:
    case = SETTINGS["10-step episodes"](rng)
    if gain:
        return judge(case)
    rewards = rng.random(len(case.arrays["rewards"])) < 0.4
    return judge(case._replace(arrays=case.arrays | {"rewards": rewards}, value=0, logging_value=0))


def unseen_weight(rng: np.random.Generator, gain: bool) -> Findings:
    """Without a gain, what was logged favours the policy, and the rare action takes it all back."""
    return judge(bandit_case(rng, 500, *HEAVY, [[0.1, 0.6, 0.6]] if gain else [[0.8, 0.96, 0]]))


def candidates(rng: np.random.Generator, gain: bool) -> Findings:
    """Each always takes one of 20 arms. With a gain, the first arm pays more, and only its verdict is of interest."""
    means = np.full((1, 20), 0.3) + 0.1 * gain * np.eye(1, 20)
    log = tfrl.logs.from_arrays(**bandit_case(rng, 10_000, np.full((1, 20), 0.05), np.eye(1, 20), means).arrays)
    report = tfrl.ope.compare(
        log, {arm: np.tile(np.eye(20)[arm], (len(log), 1)) for arm in range(20)}, estimators=["dr"]
    )
    return list(zip(report.verdicts.values(), means[0] - means.mean(), strict=True))


def confounded(rng: np.random.Generator, gain: bool) -> Findings:
    """Keen users, whom the log doesn't show, get the second arm more often. Only with a gain are chances logged."""
    keen = rng.integers(2, size=2000)
    chances = np.array([[0.8, 0.2], [0.2, 0.8]])[keen]
    actions, effect = draw(rng, chances), 0.2 if gain else -0.1
    rewards = rng.random(2000) < 0.2 + 0.5 * keen + effect * actions
    log = tfrl.logs.from_arrays(None, actions, rewards, chances[np.arange(2000), actions] if gain else None)
    return [(tfrl.ope.compare(log, {"": np.tile([0.0, 1], (2000, 1))}).verdicts[""], effect / 2)]


@functools.cache
def blank_bandit() -> Callable[[], Any]:
    """A function that gives a bandit which has learnt nothing. Restoring one is quicker than building one."""
    bandit = tfrl.bandits.LinUCB(tfrl.specs.DiscreteSpec((), tf.int64, 0, 19), 5, seed=0)
    folder, checkpoint = tempfile.TemporaryDirectory(), tf.train.Checkpoint(bandit=bandit)
    checkpoint.write(f"{folder.name}/blank")
    return lambda: checkpoint.read(f"{folder.name}/blank") and bandit


def trained(rng: np.random.Generator, gain: bool) -> Findings:
    """Without a gain, the policy is judged on half of the rows that it learnt from. With one, on a fresh log."""
    means, uniform = 0.3 + 0.2 * gain * np.eye(5)[np.arange(20) % 5], np.full((20, 5), 0.2)
    first, fresh = (tfrl.logs.from_arrays(**bandit_case(rng, 3000, uniform, uniform, means).arrays) for _ in range(2))
    bandit = blank_bandit()()
    tfrl.train_offline(bandit, first, progress=False)
    chances = bandit.greedy_policy.distribution(np.arange(20)).probs_parameter().numpy()
    report = tfrl.ope.compare(fresh if gain else first.split(0.5, seed=0)[0], {"": bandit.greedy_policy})
    return [(report.verdicts[""], np.mean(np.sum((chances - uniform) * means, axis=1)))]


TRIALS: dict[str, Callable[[np.random.Generator, bool], Findings]] = {
    "one policy": plain,
    "rare clicks": functools.partial(rare_clicks, logging=LOGGING),
    "rare clicks, logged uniformly": functools.partial(rare_clicks, logging=UNIFORM),
    "episodes": episodes,
    "unseen weight": unseen_weight,
    "20 candidates": candidates,
    "300 users": lambda rng, gain: judge(users_case(rng, 0.07 * gain)),
    "300 users, some very frequent": lambda rng, gain: judge(users_case(rng, 0.15 * gain, uneven=True)),
    "a hidden confounder": confounded,
    "a trained policy": trained,
}


def is_wrong(verdict: str, gain: float) -> bool:
    return (verdict == "better" and gain <= 1e-9) or (verdict == "worse" and gain >= -1e-9)


def print_verdicts(names: list[str], repeats: int) -> None:
    print("| setting | wrong, without a gain | wrong, with one | the gain | seen |\n|" + "---|" * 5)
    for name in names:
        none, real = ([TRIALS[name](np.random.default_rng(seed), gain) for seed in range(repeats)] for gain in (0, 1))
        wrong = (np.mean([any(is_wrong(*one) for one in found) for found in logs]) for logs in (none, real))
        gain, seen = np.mean([(found[0][1], found[0][0] == "better") for found in real], axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in wrong)} | {gain:.2g} | {seen:.1%} |", flush=True)
