"""RLlib's packed columns: base64 of an LZ4 frame of a pickled array, or of a dict of them.

The pickle is never run. Its opcodes are read into inert tuples, and the bytes, dtype and shape are
taken from those if they have the form that NumPy writes.
"""

import base64
import pickletools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.internal.aliases import Nest
from tfrl.internal.extras import require_extra
from tfrl.logs._sources import BLOCK, Budget
from tfrl.tables.column import typed_cells
from tfrl.tables.table import RawTable, Table, by_key, flattened, head_of

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"BINFLOAT|BININT[12]?|LONG1|(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8")
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MOST_OPCODES = 10_000  # An array takes about 60.


class _PickledCall(NamedTuple):
    """A call that the pickle asks for, with the state that it would set afterwards."""

    name: str
    arguments: tuple[Any, ...]
    state: list[Any]


def is_packed(value: object) -> bool:
    return isinstance(value, str | bytes) and value[:5] in ("BCJNG", b"BCJNG")  # LZ4's magic number, in base64.


def unpack_columns(part: RawTable, budget: Budget) -> None:
    """Unpacks the columns that have a packed value in each cell. It refuses RLlib's rows of several agents."""
    for name in [name for name, cells in part.columns.items() if any(map(is_packed, head_of(cells[:1])))]:
        column = Table([part]).column(name)
        rows = [
            flattened({name: unpack(cell, budget, f"{name!r} in {column.where(i)}") if is_packed(cell) else cell})
            for i, cell in enumerate(column.cells)
        ]
        del part.columns[name]
        part.columns |= {key: typed_cells(cells) for key, cells in by_key(rows).items()}
    for name in ("agent_index", "agent_id", "module_id") if "eps_id" in part.columns and len(part.numbers) else ():
        if name in part.columns and len(Table([part]).column(name).distinct[1]) > 1:
            raise ValueError(
                f"{part.name} is a multi-agent log, with several values of {name}. Write one agent's rows."
            )


def unpack(text: str, budget: Budget, what: str) -> Nest:
    pickled = budget.join(_blocks(text, what), what)
    try:
        return _value(_outline(pickled), iter(range(_MOST_OPCODES)))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{what} is a pickle of something other than numbers ({error}). It wasn't run.") from None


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
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "SETITEM" | "SETITEMS" | "APPEND" | "APPENDS":
                start = marks.pop() if name.endswith("S") else -2 if name == "SETITEM" else -1
                items, stack[start:] = stack[start:], []
                if name.startswith("APPEND"):
                    stack[-1].extend(items)
                else:
                    stack[-1].update(
                        (key, item)
                        for key, item in zip(items[::2], items[1::2], strict=True)
                        if isinstance(key, str | int)
                    )
            case "GLOBAL" | "STACK_GLOBAL":
                module, member = str(argument).split(" ") if argument else (stack.pop(-2), stack.pop())
                if module.partition(".")[0] != "numpy" and (module, member) != ("collections", "OrderedDict"):
                    raise ValueError(f"it names {module}.{member}")
                stack.append(member)
            case "REDUCE":
                stack[-2:] = [{} if stack[-2] == "OrderedDict" else _PickledCall(stack[-2], stack[-1], [])]
            case "BUILD":
                stack[-2].state.extend(stack.pop())
            case "STOP":
                return stack.pop()
            case _:
                raise ValueError(f"it has the opcode {name}")
    raise ValueError("it has too many parts")


def _value(outline: Any, parts: Iterator[int]) -> Nest:
    """`parts` runs out if a few opcodes, by repeating what they have made, stand for a vast nest."""
    if next(parts, None) is None:
        raise ValueError("it has too many parts")
    match outline:
        case int() | float():
            return outline
        case dict():
            return {key: _value(part, parts) for key, part in outline.items()}
        case _PickledCall():
            return _array(outline)[()]
        case list() | tuple():
            items = [_value(part, parts) for part in outline]
            return items if isinstance(outline, list) else {str(i): item for i, item in enumerate(items)}
    raise ValueError("it doesn't have the form of one")


def _array(outline: Any) -> np.ndarray:
    match outline:
        case _PickledCall("scalar", (dtype, data), []):
            return np.asarray(_array(_PickledCall("_frombuffer", (data, dtype, (), "C"), [])))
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
