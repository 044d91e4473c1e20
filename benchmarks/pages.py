"""The estimators for pages: beside Open Bandit Pipeline's, and how often their 95% intervals hold the true value."""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np

import tfrl

GROUPS, SLOTS, LOOKS = 3, 3, np.array([1, 0.6, 0.4])


class World:
    """Three kinds of user, and two policies that fill a page in proportion to scores. Every page is enumerated.

    In a `cascade`, a slot is looked at only if none above it was clicked. With `epsilon`, the logging policy is
    epsilon-greedy in each slot.
    """

    def __init__(
        self, items: int, pages: int, rate: float, *, uniform: bool = False, cascade: bool = False, epsilon: float = 0
    ) -> None:
        rng, self.items, self.pages, self.cascade = np.random.default_rng(0), items, pages, cascade
        self.epsilon = epsilon
        appeal = rng.normal(size=(GROUPS, items))
        self.rates = 1 / (1 + (1 / rate - 1) * np.exp(-0.7 * appeal))
        scores = np.exp([(0.5 * appeal + 0.5 * rng.normal(size=appeal.shape)) * (not uniform), 1.5 * appeal])
        self.logging, self.judged = scores / scores.sum(-1, keepdims=True)
        self.every = np.array(list(itertools.permutations(range(items), SLOTS)))
        rates = self.rates[:, self.every]
        clicks = rates * (np.cumprod(1 - rates, -1) / (1 - rates) if cascade else LOOKS)
        self.value = float((self.of_pages(self.judged) * clicks.sum(-1)).sum() / GROUPS)

    def of_pages(self, scores: np.ndarray) -> np.ndarray:
        """Each page's probability for each group."""
        return given_above(scores[:, self.every]).prod(-1)

    def in_position(self, scores: np.ndarray) -> np.ndarray:
        """`[group, slot, item]`."""
        return np.array([[np.bincount(slot, row) for slot in self.every.T] for row in self.of_pages(scores)])

    def simulate(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The groups, and the pages with their clicks and probabilities."""
        rng = np.random.default_rng(seed + 1)
        groups = rng.integers(GROUPS, size=self.pages)
        left, rows = np.ones((self.pages, self.items), bool), np.arange(self.pages)
        pages, logged = np.zeros((self.pages, SLOTS), int), np.zeros((self.pages, SLOTS))
        for slot in range(SLOTS):
            probs = self.logging[groups] * left
            if self.epsilon:
                probs = (1 - self.epsilon) * (probs == probs.max(1, keepdims=True)) + self.epsilon * left / left.sum(1)[
                    0
                ]
            probs /= probs.sum(1, keepdims=True)
            pages[:, slot] = (probs.cumsum(1) > rng.random((self.pages, 1))).argmax(1)
            logged[:, slot], left[rows, pages[:, slot]] = probs[rows, pages[:, slot]], False
        clicks = rng.random(pages.shape) < self.rates[groups[:, None], pages] * (1 if self.cascade else LOOKS)
        clicks &= (clicks.cumsum(1) == 1) | (not self.cascade)
        return groups, pages, 1.0 * clicks, logged

    def policy(self, groups: np.ndarray) -> np.ndarray:
        return self.judged[groups.argmax(1)]

    def log(self, groups: np.ndarray, *arrays: np.ndarray, **options: object) -> tfrl.logs.Log:
        return tfrl.logs.from_arrays(np.eye(GROUPS)[groups], *arrays, action_spec=self.items, **options)


def given_above(scores: np.ndarray) -> np.ndarray:
    """From the first slot's probabilities of a page's items."""
    return scores / (1 - scores.cumsum(-1) + scores)


SETTINGS = {
    "6 items, 1,000 pages": lambda: World(6, 1000, 0.2),
    "the same, in a cascade": lambda: World(6, 1000, 0.2, cascade=True),
    "the first, logged epsilon-greedily": lambda: World(6, 1000, 0.2, epsilon=0.2),
    "50 items, rare clicks, 2,000 pages": lambda: World(50, 2000, 0.02),
    "the same, logged uniformly": lambda: World(50, 2000, 0.02, uniform=True),
}


def print_agreement(python: Path) -> None:
    print("| log | true value | `is` | OBP's reward interaction | by position | OBP's independent | `iips` |")
    print("|---" * 7 + "|")
    for uniform in (False, True):
        world = World(8, 10_000, 0.2, uniform=uniform)
        groups, pages, clicks, logged = world.simulate(0)
        cells = groups[:, None], np.arange(SLOTS), pages
        arrays = {"clicks": clicks, "logged": logged, "new": given_above(world.judged[groups[:, None], pages])}
        arrays["logged_in_position"], arrays["new_in_position"] = (
            world.in_position(x)[cells] for x in (world.logging, world.judged)
        )
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := str(Path(folder, "pages.npz")), **arrays)
            theirs = harness.run(python, "pages_contestant.py", "obp", {"file": file})
        whole = world.log(groups, pages, clicks, logged, slates=True)
        ours = tfrl.ope.compare(whole, {"": world.policy}, estimators=["is", "iips"]).metrics[""]
        rows = (x.ravel() for x in (pages, clicks, arrays["logged_in_position"]))
        slots = world.log(groups.repeat(SLOTS), *rows, positions=np.tile(np.arange(SLOTS), len(pages)))
        by_position = SLOTS * tfrl.ope.ImportanceSampling(world.policy).estimate(slots).metrics["v_target"]
        values = [
            world.value,
            ours["is"]["v_target"],
            theirs["cascade"],
            by_position,
            theirs["independent"],
            ours["iips"]["v_target"],
        ]
        print(f"| {'uniform' if uniform else 'softmax'} | {' | '.join(f'{x:.9f}' for x in values)} |", flush=True)


def print_coverage(repeats: int) -> None:
    print("| setting | estimator | coverage | mean estimate ÷ truth | width ÷ truth |\n" + "|---" * 5 + "|")
    for name, make in SETTINGS.items():
        world, found = make(), defaultdict(list)
        for seed in range(repeats):
            log = world.log(*world.simulate(seed), slates=True)
            for estimator, metrics in tfrl.ope.compare(log, {"": world.policy}).metrics[""].items():
                found[estimator].append([metrics[key] / world.value for key in ("lower", "v_target", "upper")])
        for estimator, results in found.items():
            low, value, high = np.transpose(results)
            cells = f"{np.mean((low <= 1) & (high >= 1)):.1%} | {value.mean():.3f} | {np.mean(high - low):.2f}"
            print(f"| {name * (estimator == 'is')} | `{estimator}` | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=["agreement", "coverage"], default=["agreement", "coverage"])
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--peers", type=Path, help="A Python that has obp. By default one is made.")
    arguments = parser.parse_args()
    if "agreement" in arguments.jobs:
        print_agreement(arguments.peers or harness.peers_python("pages"))
        print()
    if "coverage" in arguments.jobs:
        print_coverage(arguments.repeats)


if __name__ == "__main__":
    main()
