"""`tfrl export`."""

import argparse
import json
from pathlib import Path

import tfrl
from tfrl.cli._agents import add_policy_flags, chosen_policy
from tfrl.cli._flags import Commands, add_number, add_subparser, add_switch, local
from tfrl.cli._startup import quietly
from tfrl.internal.aliases import Json, Spec


def add_command(commands: Commands, arguments: list[str]) -> None:
    summary = "write a saved agent's policy as a model that needs only TensorFlow"
    parser = add_subparser(commands, "export", summary)
    parser.add_argument("folder", type=Path, help="A run folder, or a saved agent.")
    parser.add_argument("path", type=local, help="Where to write the model, such as serving/1. It must not exist.")
    parser.add_argument(
        "--format", choices=["saved_model", "tflite"], help="Default: tflite if the path ends so, else saved_model."
    )
    add_number(parser, "--k", "For a bandit: serve pages with this many slots.")
    add_switch(parser, "--json", "Print the model's inputs and outputs as JSON.")
    add_policy_flags(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    agent, policy = chosen_policy(arguments.folder, arguments)
    from tfrl.internal import checks
    from tfrl.serving.signature import input_specs, serving_function

    kind = arguments.format or ("tflite" if arguments.path.suffix == ".tflite" else "saved_model")
    with quietly():
        function = serving_function(policy, checked=False, k=checks.optional(checks.count)("--k", arguments.k))
        if kind == "tflite" and "probability" in function.structured_outputs:
            raise ValueError("TFLite can't draw random actions, and this policy explores. Use --greedy.")
        tfrl.export(policy, arguments.path, kind, k=arguments.k)

    def described(tensors: dict[str, Spec]) -> dict[str, Json]:
        narrow = {"float64": "float32"} if kind == "tflite" else {}
        return {
            name: {"dtype": narrow.get(x.dtype.name, x.dtype.name), "shape": [None, *x.shape[1:]]}
            for name, x in tensors.items()
        }

    ends = {"inputs": described(input_specs(policy)), "outputs": described(function.structured_outputs)}
    if arguments.json:
        print(json.dumps({"agent": type(agent).__name__, "path": str(arguments.path), "format": kind, **ends}))
        return
    print(f"Exported {type(agent).__name__}'s policy to {arguments.path}.")
    for title, tensors in ends.items():
        listed = (f"{name} {x['dtype']}{x['shape']}".replace("[None", "[B", 1) for name, x in tensors.items())
        print(f"{title.capitalize()}: {', '.join(listed)}")
