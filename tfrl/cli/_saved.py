"""Saved agents on the command line."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TypeAlias

import tfrl
from tfrl.cli._startup import import_tensorflow
from tfrl.internal.aliases import Json

AnyAgent: TypeAlias = "tfrl.agents.Agent | tfrl.bandits.Bandit"


def holds_agent(path: str | Path) -> bool:
    """Whether this is a saved agent or a run folder. It needs no TensorFlow."""
    return any(os.path.isfile(Path(path, folder, "agent.json")) for folder in (".", "checkpoint"))


def manifest_of(path: Path) -> dict[str, Json]:
    import_tensorflow()
    from tfrl.internal.storage import read_manifest
    from tfrl.training._run_folder import saved_agent_in

    return read_manifest(saved_agent_in(path))


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which policy of a saved agent", "By default, the one to deploy: agent.policy.")
    group.add_argument("--best", action="store_true", help="That of a run's best evaluation, not its last checkpoint.")
    kinds = group.add_mutually_exclusive_group()
    kinds.add_argument("--explore", action="store_true", help="The one that explores, as a bandit's does by default.")
    kinds.add_argument("--greedy", action="store_true", help="The one that only exploits, as a deep agent's does.")


def chosen_policy(
    path: Path, arguments: argparse.Namespace, seed: int | None = None
) -> tuple[AnyAgent, tfrl.policies.Policy]:
    """The agent, and the policy that those flags ask for."""
    import_tensorflow()
    if arguments.best and holds_agent(path) and not holds_agent(path / "best"):
        raise ValueError(f"--best needs a run that was evaluated as it went, but {path} has no folder best.")
    agent = tfrl.load(path / "best" if arguments.best else path, seed=seed)
    if arguments.greedy:
        return agent, getattr(agent, "greedy_policy", agent.policy)
    return agent, agent.collect_policy if arguments.explore else agent.policy
