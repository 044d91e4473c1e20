"""Imports on demand: of optional dependencies, and of what a user names as module:Name."""

import importlib
from types import ModuleType


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """The module, or an error that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{purpose} needs tfrl's extra {extra!r}. Install tfrl with [{extra}], or run: pip install {package}"
        ) from error


def imported(name: str) -> object:
    """What "module:Name" stands for, or None if the module has no such name."""
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # The module is there, and lacks one that it imports.
            raise
        raise ModuleNotFoundError(f"Can't import {name!r}: {error}") from error
