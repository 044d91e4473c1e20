"""XLA's own cache of compiled code on disk, set up safely. This module doesn't import TensorFlow."""

import contextlib
import hashlib
import importlib.metadata
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import platformdirs

_MOST_BYTES = 10**9
_FLAG = "--tf_xla_persistent_cache_directory"
_BUILDS = ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-rocm", "tf-nightly", "tf-nightly-cpu")


def cache_compiled_code(folder: str | os.PathLike[str] | None = None) -> Path:
    """Lets XLA keep what it compiles for the CPU, so that later processes start sooner. The command line does this.

    Call it before TensorFlow has run anything. It adds to the variable `TF_XLA_FLAGS`, so it applies to all that this
    process compiles, and to its children. Results don't change.

    Args:
        folder: Where to keep it; by default the user's cache folder for tfrl. It gets a private subfolder for each
            kind of processor and version of TensorFlow. Beyond 1 GB, the oldest entries are removed.

    Returns:
        That subfolder, which may be deleted between runs.

    Example:
        >>> import tfrl
        >>> tfrl.cache_compiled_code()
    """
    root = platformdirs.user_cache_path("tfrl") if folder is None else Path(folder).expanduser().absolute()
    own = root / f"xla-{_machine_key()}"
    flags, earlier = f'{_FLAG}="{own}" --tf_xla_persistent_cache_device_types=CPU', os.environ.get("TF_XLA_FLAGS", "")
    if flags in earlier:
        return own
    if _FLAG in earlier:
        raise ValueError(f"TF_XLA_FLAGS names another cache already: {earlier}")
    if re.search(r'["\\]', own.as_posix()):
        raise ValueError(f"XLA can't take a path with a quotation mark or a backslash: {own}")
    if "tensorflow" in sys.modules:
        from tfrl.internal.runtime.programs import has_started

        if has_started():
            raise RuntimeError(
                "cache_compiled_code comes too late, since TensorFlow has started. Call it first in a new process."
            )
    own.mkdir(0o700, parents=True, exist_ok=True)
    if os.name == "posix" and ((status := own.stat()).st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{own} would hold machine code, so it must be yours and closed to other users.")
    with tempfile.TemporaryFile(dir=own, buffering=0) as trial:  # A failed write would stop XLA.
        trial.write(bytes(2**20))
    _trim(root)
    os.environ["TF_XLA_FLAGS"] = f"{earlier} {flags}".lstrip()
    return own


def _machine_key() -> str:
    """What compiled code depends on, besides the graph. A home folder may be shared by different machines."""
    features = [platform.platform(), platform.node()]
    with contextlib.suppress(OSError):
        features = re.findall(r"(?m)^(?:flags|Features|model name)\s*:.*", Path("/proc/cpuinfo").read_text())[:2]
    builds = [(found.name, found.version) for name in _BUILDS for found in importlib.metadata.distributions(name=name)]
    settings = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_DETERMINISTIC_OPS")]
    return hashlib.sha256(repr((platform.machine(), features, builds, settings)).encode()).hexdigest()[:12]


def _trim(root: Path) -> None:
    """XLA never removes an entry, and fails on an empty one, which a power cut can leave."""
    room = _MOST_BYTES
    with contextlib.suppress(OSError):  # Another process may be trimming too.
        entries = [(entry.stat(), entry) for entry in root.glob("xla-*/xla_compile_cache*.pb")]
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            room -= status.st_size
            if room < 0 or not status.st_size:
                entry.unlink()
