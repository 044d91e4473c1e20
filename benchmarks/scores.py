"""What SAC scores with default options: every seed, and the median."""

import argparse
import json
import statistics
import subprocess
import sys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfrl train.")
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--steps", default="20000")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, flags = parser.parse_known_args()

    means = []
    for seed in range(arguments.seeds):
        command = [sys.executable, "-m", "tfrl", "train", "sac", arguments.env, "--steps", arguments.steps]
        command += ["--seed", str(seed), "--episodes", "100", "--json", *flags]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        means.append(result["mean"])
        print(f"seed {seed}: {result['mean']:.1f} over 100 episodes, after {result['seconds']:.0f} s of training")
    print(f"median: {statistics.median(means):.1f}")


if __name__ == "__main__":
    main()
