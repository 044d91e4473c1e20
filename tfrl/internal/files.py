"""Atomic writes of files and folders, with one writer at a time.

A writer holds a lock file beside its target, and writes a draft there. Both are hidden, and deleted afterwards. The
system frees the lock of a process that dies, so the next writer in that folder can tell what was abandoned.
"""

import contextlib
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

_TRANSIENT = re.compile(r"\.(.+)\.(?:tfrl-lock|[0-9a-f]{12}\.partial)", re.DOTALL)
_LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|\.ipynb_checkpoints|\.git(keep|ignore)|Thumbs\.db|desktop\.ini")
_STEM = 56  # Characters of a target's name in those of its lock and draft, which must fit in 255 bytes.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


def local_path(path: str | os.PathLike[str]) -> Path:
    """The path that a user means. `Path` alone would take `gs://bucket` and `~/runs` for folders named gs: and ~."""
    if scheme := re.match(r"([A-Za-z][\w+.:-]+):/", os.fspath(path)):
        raise ValueError(
            f"{path} is a {scheme[1]}:// address, but tfrl reads and writes only local files. Use a local or a mounted "
            "folder, and copy from or to there."
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def locked(path: Path, patience: float = -1) -> Iterator[None]:
    """A context that holds this path's lock. After `patience` seconds of waiting, it raises `TimeoutError`."""
    file = path.with_name(f".{path.name[:_STEM]}.tfrl-lock")
    with filelock.FileLock(file, timeout=patience):
        try:
            yield
        finally:
            # While it is held: whoever then gets the lock of the deleted file sees that, and starts again.
            with contextlib.suppress(OSError):
                file.unlink()


@contextlib.contextmanager
def staged(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yields a temporary path at which to write a file or a folder. On success, that is renamed to `path`.

    A replaced file's owner and permissions are kept, and a link stays a link. Without `replace`, a path
    that exists is a `FileExistsError`.
    """
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep(path.parent)
    draft = path.with_name(f".{path.name[:_STEM]}.{secrets.token_hex(6)}.partial")
    with locked(path):
        if not replace and path.exists():
            raise FileExistsError(f"{path} exists, so nothing was written. Choose a new path.")
        try:
            if path.is_file():
                draft.touch(0o600)
            yield draft
            for written in [*draft.rglob("*"), draft] if draft.is_dir() else [draft]:
                sync(written)
            copy_access(path, draft)
            draft.replace(path)
            sync(path.parent)
        finally:
            _delete(draft)


def sweep(folder: Path) -> None:
    """Deletes the drafts and lock files that dead writers left in a folder."""
    with contextlib.suppress(OSError):
        for entry in list(folder.iterdir()):
            if found := _TRANSIENT.fullmatch(entry.name):
                with contextlib.suppress(OSError), locked(folder / found[1], patience=0):
                    if entry.suffix == ".partial":
                        _delete(entry)


def contents(folder: Path) -> list[Path]:
    """What a folder holds, besides drafts, lock files, and what file managers leave."""
    return [
        entry for entry in folder.iterdir() if not (_TRANSIENT.fullmatch(entry.name) or _LITTER.fullmatch(entry.name))
    ]


def copy_access(source: Path, target: Path) -> None:
    """Gives a file the owner and the permissions of another, if that exists and as far as the system allows."""
    if source.is_file():
        status = source.stat()
        for owner in [(-1, status.st_gid), (status.st_uid, -1)] if os.name == "posix" else []:
            with contextlib.suppress(OSError):
                os.chown(target, *owner)
        with contextlib.suppress(OSError):
            shutil.copymode(source, target)


def sync(path: Path) -> None:
    """Flushes to disk, so that a rename can't be stored before the data is."""
    try:
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Windows and many network drives can't do so for a folder, and a few for anything.
        if not (path.is_dir() or error.errno in _CANNOT_SYNC):
            raise


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
