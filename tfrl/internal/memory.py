"""Checks of memory limits. Exceeding one would get the process killed without a message."""

import contextlib
import math
import os
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_SPARE_MAPS = 4000  # For one more program, the largest of which take about a thousand, and for saving.


def require_memory(what: str, size: float, remedy: str, gpu: float | None = None) -> None:
    """Raises a `ValueError` if `size`, in bytes, exceeds the host's memory or, if given, what a `gpu` has free."""
    limits = {"the GPU has only": gpu} if gpu is not None else {"this machine has": _physical()}
    if gpu is None and size > 2**20:
        limits["this container or job may use only"] = _granted()
    holder, memory = min(limits.items(), key=lambda item: item[1])
    if size > memory:
        raise ValueError(f"{what} needs {size / 1e9:,.1f} GB, but {holder} {memory / 1e9:,.1f} GB of memory. {remedy}")


def require_memory_maps() -> None:
    """Raises a `RuntimeError` if compiling another program could pass Linux's limit, which is a segmentation fault."""
    with contextlib.suppress(OSError):
        limit = int((_PROC / "sys/vm/max_map_count").read_text())
        if (used := (_PROC / "self/maps").read_bytes().count(b"\n")) > limit - _SPARE_MAPS:
            raise RuntimeError(
                f"This process has compiled too many XLA programs: it holds {used:,} of the {limit:,} memory maps that "
                "vm.max_map_count allows, and TensorFlow frees none. What has been compiled still runs, and agents can "
                "be saved. Go on in a new process, as a sweep over shapes should for each trial, or raise that limit."
            )


def _physical() -> float:
    # Linux and macOS grant memory that they don't have and kill the process later. Windows, which has
    # no sysconf, refuses the allocation itself.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def _granted() -> float:
    """The lowest limit of this process's control group and those above it, in either version of Linux's."""
    limits, groups = [math.inf], ["/"]
    with contextlib.suppress(OSError):
        groups += [line.split(":", 2)[2] for line in (_PROC / "self/cgroup").read_text().splitlines()]
    for folder in {parent for group in groups for parent in Path(group.lstrip("/"), "file").parents}:
        for file in (_CGROUPS / folder / "memory.max", _CGROUPS / "memory" / folder / "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max".
                limits.append(int(file.read_text()))
    return min(limits)
