"""Saves: folders with a JSON manifest and a TensorFlow checkpoint.

Each save's checkpoint has a unique name, which the manifest records. So one rename of the manifest replaces the whole
save, and after a crash the folder holds either the old save or the new one.
"""

import contextlib
import functools
import hashlib
import json
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.internal import files
from tfrl.internal.aliases import Array, Json
from tfrl.internal.version import __version__

FORMAT, FORMAT_VERSION = "tfrl agent", 2
MANIFEST = "agent.json"
HEADER = {"format": FORMAT, "format_version": FORMAT_VERSION, "tfrl_version": __version__}

_CHECKPOINT = r"variables-[0-9a-f]{12}"
_OURS = re.compile(rf"{_CHECKPOINT}\.(index|data-).*")


class Save(NamedTuple):
    manifest: dict[str, Json]
    arrays: dict[str, np.ndarray]

    @property
    def name(self) -> str:
        """The checkpoint's name, which is unique to this save."""
        return str(self.manifest["checkpoint"])


def write(folder: Path, manifest: Mapping[str, Json], tensors: Mapping[str, Any], *, shared: bool = False) -> str:
    """Writes a save, in place of any earlier one, and returns its name. Other files in that save's folder stay.

    It waits for any other writer. A folder with other files and no save is refused, unless it may be `shared`.
    """
    if not folder.exists():
        try:
            with files.staged(folder, replace=False) as draft:
                draft.mkdir()
                return _write_files(draft, manifest, tensors)
        except FileExistsError:
            if not folder.exists():  # Otherwise another writer came first.
                raise
    if not folder.is_dir():
        raise FileExistsError(f"Nothing was saved, so as not to replace what is there. {folder} is not a folder.")
    files.sweep(folder.parent)
    with files.locked(folder / "agent"):
        if not shared or (folder / MANIFEST).exists():
            _require_replaceable(folder)
        return _write_files(folder, manifest, tensors)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """A context that locks a run folder. A second run fails at once, since each would overwrite the other's saves."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(files.locked(folder / "tfrl-run", patience=1))  # A sweep may hold it for a moment.
        except TimeoutError:
            raise ValueError(
                f"{folder} is in use by another run, which holds its lock, so this one changed nothing. Wait for that "
                "to end, or choose another folder."
            ) from None
        yield


def write_json(path: Path, value: Any) -> None:
    with files.staged(path) as draft:
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read(folder: Path, prefix: str | tuple[str, ...] = "") -> Save:
    """A save, with the arrays whose names start with `prefix`. Another process may be replacing it meanwhile."""
    while True:
        manifest = read_manifest(folder)
        try:
            return Save(manifest, _read_arrays(folder, manifest, prefix))
        except (OSError, ValueError, RuntimeError, IndexError, tf.errors.OpError) as error:
            if current_name(folder) == manifest["checkpoint"]:
                raise damaged(folder, f"its checkpoint can't be read ({getattr(error, 'message', error)})") from None


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"There is no saved agent at {folder}: it doesn't exist.")
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a saved agent, which is a folder with a file {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} is not JSON ({error})") from None
    if not (isinstance(manifest, dict) and manifest.get("format") == FORMAT):
        raise ValueError(f"{folder} is not a saved agent: tfrl didn't write its {MANIFEST}.")
    require_version(folder, manifest, FORMAT_VERSION)
    if not re.fullmatch(_CHECKPOINT, str(manifest.get("checkpoint"))):
        raise damaged(folder, f"{MANIFEST} names no checkpoint")
    return manifest


def require_version(folder: Path | str, record: Mapping[str, Json], newest: int) -> None:
    if type(version := record.get("format_version")) is not int or version < 1:
        raise damaged(folder, f"its format_version is {version!r}")
    if version > newest:
        raise ValueError(
            f"{folder} was saved by a newer tfrl, in format version {version}. This is tfrl {__version__}, "
            f"which reads up to version {newest}. Upgrade tfrl."
        )


def current_name(folder: Path) -> str | None:
    """The name of the save in this folder, if it holds one."""
    try:
        return str(read_manifest(folder)["checkpoint"])
    except (FileNotFoundError, ValueError):
        return None


def remove(folder: Path) -> None:
    """Deletes a save's own files, and its folder if that leaves it empty."""
    if folder.is_dir():
        with files.locked(folder / "agent"):
            (folder / MANIFEST).unlink(missing_ok=True)
            _tidy(folder, keep=None)
        if not any(folder.iterdir()):
            folder.rmdir()


def under(prefix: str, named: Mapping[str, Array]) -> dict[str, Array]:
    """Adds a prefix to each array's name."""
    return {prefix + name: array for name, array in named.items()}


def within(prefix: str, named: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays whose names have the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): array for name, array in named.items() if name.startswith(prefix)}


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """A checksum of the arrays, by which a save recognises data that it has seen."""
    return functools.reduce(lambda total, array: zlib.crc32(np.ascontiguousarray(array).data, total), arrays, 0)


def damaged(folder: Path | str, cause: str) -> ValueError:
    return ValueError(f"The saved agent in {folder} is damaged: {cause}.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """A context in which a full disk raises `OSError`, whether Python or TensorFlow was writing."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"Can't write {path}: {error.message.rpartition('; ')[2].partition(' [Op:')[0]}") from error


def _write_files(folder: Path, manifest: Mapping[str, Json], tensors: Mapping[str, Any]) -> str:
    name = f"variables-{secrets.token_hex(6)}"
    try:
        with writing(folder), tf.device("CPU"):
            names, values = list(tensors), list(map(tf.convert_to_tensor, tensors.values()))
            tf.raw_ops.SaveV2(
                prefix=str(folder / name), tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
            )
        earlier = f"{current_name(folder)}"
        for file in folder.glob(f"{name}.*"):
            files.sync(file)
            files.copy_access(file.with_stem(earlier), file)
        footer = {"checkpoint": name, "index_sha256": _digest(folder / f"{name}.index")}
        write_json(folder / MANIFEST, {**HEADER, **manifest, **footer})
    finally:
        _tidy(folder, keep=current_name(folder))
    return name


def _read_arrays(folder: Path, manifest: Mapping[str, Json], prefix: str | tuple[str, ...]) -> dict[str, np.ndarray]:
    name = manifest["checkpoint"]
    if _digest(folder / f"{name}.index") != manifest.get("index_sha256"):  # The index has the data's checksums.
        raise ValueError(f"{name}.index has changed")
    if re.search(r"[*?\[]", str(folder)):  # TensorFlow would take the path for a pattern.
        with tempfile.TemporaryDirectory() as plain:
            for file in folder.glob(f"{name}.*"):
                shutil.copy(file, plain)
            return _read_arrays(Path(plain), manifest, prefix)
    reader = tf.compat.v1.train.NewCheckpointReader(str(folder / name))
    return {
        key: np.asarray(reader.get_tensor(key)) for key in reader.get_variable_to_shape_map() if key.startswith(prefix)
    }


def _require_replaceable(folder: Path) -> None:
    if all(_OURS.fullmatch(entry.name) for entry in files.contents(folder)):
        return
    try:
        read_manifest(folder)
    except ValueError as error:
        raise FileExistsError(f"Nothing was saved, so as not to replace what is there. {error}") from None


def _tidy(folder: Path, keep: str | None) -> None:
    for entry in folder.iterdir():
        if _OURS.fullmatch(entry.name) and entry.name.partition(".")[0] != keep:
            entry.unlink(missing_ok=True)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
