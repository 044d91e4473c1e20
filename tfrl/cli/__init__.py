"""The `tfrl` command. It loads TensorFlow only once it needs to, so that `--help` answers at once."""

import sys
from collections.abc import Sequence

import tfrl
from tfrl.cli import _bandit, _ope, _train
from tfrl.cli._flags import Parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for a user's mistake, 130 after Ctrl-C."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="tfrl", description="Reinforcement learning for TensorFlow and Keras.")
    parser.add_argument("--version", action="version", version=f"tfrl {tfrl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    try:
        for command in (_train, _bandit, _ope):
            command.add_command(commands, arguments)
        options = parser.parse_args(arguments)
        options.run(options)
    except (ValueError, TypeError, FloatingPointError, OSError, ModuleNotFoundError) as error:
        print(f"tfrl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tfrl: interrupted", file=sys.stderr)
        return 130
    return 0
