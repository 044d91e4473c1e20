"""Ids without a vocabulary, and lists of them: as they are given, and as the int64 codes that compiled code reads.

A whole number is its own code, also when it is spelt as text. Any other text is hashed. Saved weights and
fingerprints depend on the codes, so no formula here may change.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.internal.aliases import Array
from tfrl.internal.runtime.compiled import bucket
from tfrl.specs.types import IdSpec

NO_ID = -(2**63)  # The code of a blank, which also pads a list.

_LARGEST = str(2**63 - 1)
_BELOW = [f"{_LARGEST[:i]}[{int(i == 0)}-{int(x) - 1}][0-9]{{{18 - i}}}" for i, x in enumerate(_LARGEST) if x != "0"]
_INT64 = re.compile("0|-?(" + "|".join(["[1-9][0-9]{0,17}", *_BELOW, _LARGEST]) + ")")
_SEQUENCES = (list, tuple, set, frozenset, tf.RaggedTensor)
_NARROWEST = 8  # Lists are padded to at least this length, so that few shapes are compiled.


def is_sequence(cell: object) -> bool:
    return isinstance(cell, _SEQUENCES) or bool(getattr(cell, "ndim", 0))


def are_sequences(cells: np.ndarray) -> bool:
    return set(map(type, cells)) <= {list, tuple} or all(map(is_sequence, cells))


def id_text(value: object) -> str:
    """The text of one id. A blank is ""."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, int | np.integer | np.bool_):
        return "" if value == NO_ID else str(int(value))
    if not is_sequence(value) and pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and abs(float(value)) < 2**53 and not value % 1:
        return str(int(value))  # Beside a blank, pandas makes floats of integers.
    raise ValueError(f"holds {value!r:.60}, but an id is text, or a whole number that is stored exactly")


def as_ids(given: Array) -> np.ndarray:
    """An array of int64 or of `str`."""
    array = np.asarray(given) if hasattr(given, "dtype") else np.asarray(given, object)
    if array.dtype.kind in "bi" or (array.dtype.kind == "u" and array.itemsize < 8):
        return array.astype(np.int64, copy=False)
    if array.dtype == object and pd.api.types.infer_dtype(array.ravel(), skipna=False) == "string":
        return array
    return np.array(list(map(id_text, array.ravel().tolist())), object).reshape(array.shape)


def as_lists(given: Array) -> np.ndarray:
    """An array with a list in each cell: `[B]` for a batch, and without an axis for one flat list."""
    if isinstance(given, tf.RaggedTensor):
        given = given.to_list()
    elif hasattr(given, "dtype"):
        given = np.asarray(given)
        if given.dtype == object and (not given.size or is_sequence(given.flat[0])) and given.ndim < 2:
            return given
    if not is_sequence(given):
        raise ValueError(f"is {given!r:.60}, but must be a list of ids")
    if getattr(given, "ndim", 0) > 1 or is_sequence(next(iter(given), None)):
        return np.fromiter(given, object, len(given))
    return np.fromiter([given], object, 1).reshape(())


def flat(lists: np.ndarray) -> tuple[Iterable[Any], np.ndarray]:
    """The members of lists `[B]`, one list after another, and their lengths."""
    if not are_sequences(lists):
        raise ValueError(f"holds {next(filterfalse(is_sequence, lists))!r:.60}, but each row must be a list of ids")
    return chain.from_iterable(lists), np.fromiter(map(len, lists), np.int64, len(lists))


def padded(members: np.ndarray, lengths: np.ndarray, blank: object, *, closely: bool = False) -> np.ndarray:
    """The inverse of `flat`, as a matrix. Its width is a power of two or, with `closely`, some eighths of one."""
    longest = max(int(lengths.max(initial=0)), _NARROWEST)
    step = max(bucket(longest) // 8, _NARROWEST) if closely else bucket(longest)
    matrix = np.full([len(lengths), -(-longest // step) * step], blank, members.dtype)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = members
    return matrix


def as_texts(lists: np.ndarray) -> np.ndarray:
    """Lists `[B]` as a matrix of text, padded with ""."""
    members, lengths = flat(lists)
    return padded(np.array(list(map(id_text, members)), object), lengths, "")


def codes_of(ids: Array) -> np.ndarray:
    """The int64 code of each id."""
    if (ids := as_ids(ids)).dtype == np.int64:
        return ids
    places, distinct = pd.factorize(ids.ravel())
    with tf.init_scope(), tf.device("CPU"):  # Each op costs more than Python does for the few ids that aren't hashed.
        codes = np.array(_hashed(tf.constant(distinct, tf.string)))
    for i, text in enumerate(distinct.tolist()):
        if text < ":" and (not text or _INT64.fullmatch(text)):
            codes[i] = int(text or NO_ID)
    return np.asarray(codes[places].reshape(ids.shape))


def code_ops(ids: tf.Tensor) -> tf.Tensor:
    """`codes_of`, in a graph. Only integers can come into XLA."""
    if ids.dtype != tf.string:
        return tf.cast(ids, tf.int64)
    whole = tf.strings.regex_full_match(ids, _INT64.pattern)
    others = tf.where(ids == "", tf.constant(NO_ID, tf.int64), _hashed(ids))
    return tf.where(whole, tf.strings.to_number(tf.where(whole, ids, "0"), tf.int64), others)


def _hashed(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, 2**63 - 1)


def list_codes(lists: np.ndarray) -> np.ndarray:
    """For lists `[B]`, an array of their distinct codes in each cell. Padding would cost as much as the longest."""
    members, lengths = flat(lists.ravel())
    codes = codes_of(np.fromiter(members, object, lengths.sum()))
    owners = np.repeat(np.arange(lists.size), lengths)
    codes = codes[np.lexsort([codes, owners])]
    kept = (codes != NO_ID) & ((codes != np.roll(codes, 1)) | (np.diff(owners, prepend=-1) > 0))
    ends = np.cumsum(np.bincount(owners[kept], minlength=lists.size))
    return np.fromiter(np.split(codes[kept], ends[:-1]), object, lists.size).reshape(lists.shape)


def distinct_ops(values: tf.Tensor, blank: int) -> tf.Tensor:
    """Sorts integers along their last axis, and puts `blank` in place of each repeat."""
    values = tf.math.top_k(values, tf.shape(values)[-1] if values.shape[-1] is None else values.shape[-1]).values
    repeats = tf.concat([tf.zeros_like(values[..., :1], tf.bool), values[..., 1:] == values[..., :-1]], -1)
    return tf.where(repeats, tf.constant(blank, values.dtype), values)


def coded(spec: IdSpec, leaf: Array) -> Array:
    """The codes of a checked leaf."""
    if isinstance(leaf, np.ndarray):
        return list_codes(leaf) if spec.many else codes_of(leaf)
    return distinct_ops(code_ops(leaf), NO_ID) if spec.many else code_ops(leaf)


def dense(leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Coded leaves, with each result of `list_codes` as a matrix."""
    return [
        padded(np.concatenate([np.zeros(0, np.int64), *x]), np.fromiter(map(len, x), np.int64), NO_ID)
        if x.dtype == object
        else x
        for x in leaves
    ]
