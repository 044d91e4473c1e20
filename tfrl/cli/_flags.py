"""Reading the command line, with a flag for every option of a config that is plain data."""

import argparse
import dataclasses
import difflib
import types
import typing
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from tfrl.internal.aliases import Json
from tfrl.internal.files import local_path

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"  # noqa: SLF001
Flags: TypeAlias = "argparse._ActionsContainer"  # A parser, or a group of its flags.  # noqa: SLF001


class Parser(argparse.ArgumentParser):
    """Raises a mistake as one message, and suggests the flag that a misspelt one may have meant."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            close = difflib.get_close_matches(unknown[0].partition("=")[0], self._option_string_actions, n=1)
            self.error(f"{unknown[0]} is not recognised." + "".join(f" Did you mean {flag}?" for flag in close))
        return options, unknown


def add_subparser(commands: Commands, name: str, summary: str, epilog: str | None = None) -> Parser:
    description = f"{summary[0].upper()}{summary[1:]}."
    return commands.add_parser(name, help=summary, description=description, epilog=epilog, allow_abbrev=False)


def add_number(group: Flags, flag: str, text: str, default: float | None = None) -> None:
    group.add_argument(flag, type=value, default=default, metavar="N", help=text)


def add_switch(group: Flags, flag: str, text: str) -> None:
    group.add_argument(flag, action="store_true", help=text)


def add_names(group: Flags, flag: str, text: str | None = None, metavar: str = "COLUMN", **how: Any) -> None:
    """A flag that takes several names, and may be repeated."""
    group.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=text, **how)


def add_config_flags(parser: argparse.ArgumentParser, config_class: type) -> None:
    group = parser.add_argument_group("options of the agent")
    hints = typing.get_type_hints(config_class)
    for field in _flagged(config_class):
        hint = hints[field.name]
        union = typing.get_origin(hint) in (types.UnionType, typing.Union)
        members = typing.get_args(hint) if union else [hint]
        kinds = {typing.get_origin(kind) or kind for kind in members}
        how: dict[str, Any]
        if bool in kinds:
            how = {"action": argparse.BooleanOptionalAction}
        elif tuple in kinds:
            texts = tuple[str, ...] in members
            how = {"type": _texts if texts else _numbers, "nargs": "*", "metavar": "KEY" if texts else "N"}
        elif kinds & {int, float, str}:
            how = {"type": value, "metavar": "NAME" if str in kinds else "N"}
        else:
            continue
        default = " ".join(map(str, field.default)) or "none" if isinstance(field.default, tuple) else field.default
        text = f"{field.metadata.get('help', '')} Default: {default}."
        group.add_argument(f"--{field.name.replace('_', '-')}", default=argparse.SUPPRESS, help=text, **how)


def given_options(arguments: argparse.Namespace, config_class: type) -> dict[str, Json]:
    """The options whose flags were given."""
    names = {field.name for field in _flagged(config_class)}
    return {
        name: [number for part in given for number in part] if isinstance(given, list) else given
        for name, given in vars(arguments).items()
        if name in names
    }


def _flagged(config_class: type) -> list[dataclasses.Field[Any]]:
    """--candidates names a column of the log. A bandit finds that by itself."""
    return [field for field in dataclasses.fields(config_class) if field.name != "candidates"]


def as_flag(name: str, setting: object) -> str:
    """The flag that gives an option this value, as it would be typed."""
    flag = name.replace("_", "-")
    if isinstance(setting, bool):
        return f"--{flag}" if setting else f"--no-{flag}"
    return " ".join([f"--{flag}", *map(str, setting if isinstance(setting, list) else [setting])])


def local(text: str) -> Path:
    """An argument type for a path that will be written to, and so must be local."""
    try:
        return local_path(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def value(text: str) -> int | float | str | None:
    """An argument type: a number if `text` is one, None for "none", or else the text. It is validated where used."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return None if text.lower() == "none" else text


def _texts(text: str) -> list[str]:
    return [text]


def _numbers(text: str) -> list[object]:
    return [value(part) for part in text.split(",") if part]
