"""How often each 95% interval holds the true value, and how often a verdict is wrong. Prints two Markdown tables."""

import argparse
from collections import defaultdict

import numpy as np
from known_values import SETTINGS, Case
from verdicts import TRIALS, print_verdicts

import tfrl

RESAMPLES = 500


def usual_intervals(case: Case, rng: np.random.Generator) -> dict[str, dict[str, tuple[float, float]]]:
    """Normal and percentile-bootstrap intervals, from NumPy. Doubly robust's use tfrl's values of the episodes."""
    arrays = case.arrays
    count = len(np.unique(arrays.get("episode_ids", np.arange(len(arrays["rewards"])))))
    ratios = case.chances[arrays["observations"], arrays["actions"]] / arrays["probabilities"]
    weights = ratios.reshape(count, -1).cumprod(axis=1)
    rewards = arrays["rewards"].reshape(count, -1) * case.gamma ** np.arange(weights.shape[1])
    log = tfrl.logs.from_arrays(**arrays)
    robust = tfrl.ope.DoublyRobust(lambda states: case.chances[states], case.gamma, model="table").fit(log)
    robust.process(log)
    plain = {"is": (weights * rewards).sum(axis=1), "dr": np.array([m["v_target"] for _, m in robust.get_metrics()])}
    times = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
    means = (weights * rewards).sum(axis=0) / weights.sum(axis=0)
    # The weighted estimate's normal interval is that of its linearisation.
    terms = plain | {"wis": means.sum() + (weights * (rewards - means) / weights.mean(axis=0)).sum(axis=1)}
    resampled = {name: times @ values for name, values in plain.items()}
    resampled["wis"] = ((times @ (weights * rewards)) / (times @ weights)).sum(axis=1)
    return {
        name: {
            "normal": values.mean() + np.array([-1.96, 1.96]) * values.std(ddof=1) / np.sqrt(count),
            "bootstrap": np.quantile(resampled[name], [0.025, 0.975]),
        }
        for name, values in terms.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    names = [*SETTINGS, *TRIALS]
    parser.add_argument("--settings", nargs="+", choices=names, default=names, metavar="NAME")
    arguments = parser.parse_args()
    print_coverage([name for name in SETTINGS if name in arguments.settings], arguments.repeats)
    print()
    print_verdicts([name for name in TRIALS if name in arguments.settings], arguments.repeats)


def print_coverage(settings: list[str], repeats: int) -> None:
    print("| setting | estimator | tfrl | its difference | normal | bootstrap | width ÷ normal |\n|" + "---|" * 7)
    for setting in settings:
        found = defaultdict(list)
        for seed in range(repeats):
            case = SETTINGS[setting](rng := np.random.default_rng(seed))
            log = tfrl.logs.from_arrays(**case.arrays)
            ratios = case.chances[log.observations, log.actions]
            # The importance samplers get only the logged actions' chances, so they aren't told of unlogged ones.
            ours = tfrl.ope.compare(log, {"": ratios}, case.gamma).metrics[""]
            policy = case.chances.__getitem__
            ours["dr"] = tfrl.ope.DoublyRobust(policy, case.gamma, model="table").estimate(log).metrics
            for name, usual in usual_intervals(case, rng).items():
                delta = np.array([ours[name]["delta_lower"], ours[name]["delta_upper"]]) + case.logging_value
                found[name].append([(ours[name]["lower"], ours[name]["upper"]), delta, *usual.values()])
        for name in ("is", "wis", "dr"):
            low, high = np.transpose(found[name])  # Each [4, repeats].
            held, widths = np.mean((low <= case.value) & (case.value <= high), axis=1), np.mean(high - low, axis=1)
            cells = [
                setting * (name == "is"),
                name,
                *(f"{share:.1%}" for share in held),
                f"{widths[0] / widths[2]:.2f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
