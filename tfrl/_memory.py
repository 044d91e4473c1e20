"""Refusing to allocate more than the machine has."""

import math
import os


def require_memory(what: str, size: float, remedy: str) -> None:
    """Raises a `ValueError` that gives the size, in bytes, if it exceeds the machine's memory."""
    # Linux and macOS grant memory that they don't have and kill the process later. Windows, which has
    # no sysconf, refuses the allocation itself.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    if size > memory:
        raise ValueError(
            f"{what} needs {size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f} GB of memory. {remedy}"
        )
