"""Sphinx's settings for `make docs`. The pages in docs/api are written here, from each package's `__all__`."""

import dataclasses
import functools
import inspect
import shutil
from pathlib import Path
from types import ModuleType

import tfrl
from tfrl.internal import aliases

# The source folder is the repository's root, so that the manual's relative links work as they do on GitHub.
project, release = "tfrl", tfrl.__version__
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build", "runs"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
myst_heading_anchors = 4
nitpick_ignore_regex = [("myst", r"(\.\./)?[\w/]+")]  # Links to folders, which only GitHub can show.
napoleon_use_ivar = True
autodoc_member_order = "groupwise"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
html_theme = "furo"

# Each alias is `Any`. A class in its place, before the packages are imported, keeps its name in signatures.
for alias in aliases.__annotations__:
    setattr(aliases, alias, type(alias, (), {"__module__": "builtins"}))


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("tfrl")


def members(cls: type) -> list[str]:
    """The documented methods and properties that a class has from tfrl, and that are meant for users."""
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    kinds = (property, classmethod, staticmethod, functools.cached_property)
    return [
        name
        for name in sorted(names)
        if name == "__call__" or not (name.startswith("_") or name.endswith("_ops"))
        if isinstance(member := inspect.getattr_static(cls, name), kinds) or inspect.isfunction(member)
        if not (docstring(cls, name) or "Internal: ").startswith("Internal: ")
    ]


def docstring(cls: type, name: str) -> str | None:
    """A member's own docstring, or that of the nearest base class in tfrl that has one."""
    found = (vars(base)[name].__doc__ for base in cls.__mro__ if is_ours(base) and name in vars(base))
    return next(filter(None, found), None)


def options(config: type) -> list[str]:
    """A table of a config's options."""
    rows = [("option", "default", "meaning")]
    rows += [(f"`{f.name}`", f"`{f.default!r}`", f.metadata["help"]) for f in dataclasses.fields(config)]
    cells = [f"   * - {name}\n        - {default}\n        - {meaning}" for name, default, meaning in rows]
    return ["", ".. list-table::", "   :header-rows: 1", "", *cells]


def entry(name: str, thing: object, module: ModuleType) -> str:
    """The directive that documents one public name."""
    if inspect.ismodule(thing):
        return section(thing, "-")
    if not is_ours(thing):
        return f"`{module.__name__}.{name}` is TensorFlow's own."
    if module is not tfrl and name in tfrl.__all__ and getattr(tfrl, name) is thing:
        return f"`{module.__name__}.{name}` is :py:obj:`tfrl.{name}`."
    if not inspect.isclass(thing):
        return f".. autofunction:: {name}"
    if hasattr(thing, "jit_compile") and dataclasses.is_dataclass(thing):
        return "\n   ".join([f".. autoclass:: {name}(**options)", *options(thing)])
    lines = [f".. autoclass:: {name}"]
    if thing.__bases__[0].__name__ in module.__all__ and is_ours(thing.__bases__[0]):
        lines += [":show-inheritance:"]
    if shown := members(thing):
        lines += [f":members: {', '.join(shown)}"]
    if (config := getattr(thing, "config_class", None)) and config.__name__ not in module.__all__:
        lines += options(config)
    return "\n   ".join(lines)


def section(module: ModuleType, underline: str) -> str:
    """A heading, the module's docstring, and its public names. A module of losses has no `__all__`."""
    title = module.__name__
    names = getattr(module, "__all__", None) or [name for name in vars(module) if name.startswith("build_")]
    things = sorted(((name, getattr(module, name)) for name in names), key=lambda pair: inspect.ismodule(pair[1]))
    entries = [entry(name, thing, module) for name, thing in things if thing not in PACKAGES]
    return "\n\n".join([f"{title}\n{underline * len(title)}", f".. automodule:: {title}", *entries])


PACKAGES = [tfrl, *(thing for name in tfrl.__all__ if inspect.ismodule(thing := getattr(tfrl, name)))]
API = Path(__file__).parent / "api"
shutil.rmtree(API, ignore_errors=True)
API.mkdir()
for package in PACKAGES:
    (API / f"{package.__name__}.rst").write_text(section(package, "=") + "\n", encoding="utf-8")
