"""RLlib's packed columns: base64 of an LZ4 frame of a pickled array.

The pickle is never run. Its opcodes are read into inert tuples, and the bytes, dtype and shape are
taken from those if they have the form that NumPy writes.
"""

import base64
import pickletools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.internal.extras import require_extra
from tfrl.logs._sources import BLOCK, Budget

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"BININT[12]?|LONG1|(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8")
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MOST_OPCODES = 1000  # An array takes about 60.


class _PickledCall(NamedTuple):
    """A call that the pickle asks for, with the state that it would set afterwards."""

    name: str
    arguments: tuple[Any, ...]
    state: list[Any]


def is_packed(value: object) -> bool:
    return isinstance(value, str) and value.startswith("BCJNG")  # LZ4's magic number, in base64.


def unpack(text: str, budget: Budget, what: str) -> np.ndarray:
    pickled = budget.join(_blocks(text, what), what)
    try:
        return _array(_outline(pickled))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError(
            f"{what} is a pickle of something other than an array of numbers ({error}). It wasn't run."
        ) from None


def _blocks(text: str, what: str) -> Iterator[bytes]:
    frame = require_extra("lz4.frame", "rllib", "Reading RLlib's packed columns").LZ4FrameDecompressor()
    try:
        yield frame.decompress(base64.b64decode(text), min(300 * len(text), BLOCK))
        while not (frame.eof or frame.needs_input):
            yield frame.decompress(b"", BLOCK)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{what} is packed, but damaged ({error}).") from None
    if not frame.eof:
        raise ValueError(f"{what} is packed, but cut short.")


def _outline(pickled: bytes) -> object:
    stack: list[Any] = []
    marks, memo = [], dict[object, object]()
    for _, (opcode, argument, _) in zip(range(_MOST_OPCODES), pickletools.genops(pickled), strict=False):
        match name := opcode.name:
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _ if name in _CONSTANTS or _LITERAL.fullmatch(name):
                stack.append(_CONSTANTS.get(name, argument))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                start = -_TUPLES[name] if name in _TUPLES else marks.pop()
                stack[start:] = [tuple(stack[start:])]
            case "GLOBAL" | "STACK_GLOBAL":
                module, member = str(argument).split(" ") if argument else (stack.pop(-2), stack.pop())
                if module.partition(".")[0] != "numpy":
                    raise ValueError(f"it names {module}.{member}")
                stack.append(member)
            case "REDUCE":
                stack[-2:] = [_PickledCall(stack[-2], stack[-1], [])]
            case "BUILD":
                stack[-2].state.extend(stack.pop())
            case "STOP":
                return stack.pop()
            case _:
                raise ValueError(f"it has the opcode {name}")
    raise ValueError("it has too many parts")


def _array(outline: Any) -> np.ndarray:
    match outline:
        case _PickledCall("_frombuffer", (data, dtype, shape, "C" | "F" as order), []):
            pass
        case _PickledCall("_reconstruct", ("ndarray", *_), [1, shape, dtype, fortran, data]):
            order = "F" if fortran else "C"
        case _:
            raise ValueError("it doesn't have the form of one")
    match dtype:
        case _PickledCall("dtype", (str(code), *_), [_, "<" | ">" | "|" as ends, *_]) if re.fullmatch(
            "[biuf][1248]", code
        ):
            return np.frombuffer(data, ends + code).reshape(shape, order=order).astype(code)
    raise ValueError("its dtype is not a number")
