"""Optional dependencies."""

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
