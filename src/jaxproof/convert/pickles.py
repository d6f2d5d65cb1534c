"""Reads a pickle as data. Python's unpickler is never used, and nothing is imported.

A name in the pickle stands for whatever the caller says, and only the caller's own `Builder`s can
be called. Each opcode takes constant time, apart from the values that it takes off the stack.
"""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from typing import Any

MAX_BYTES = 16 << 20
MAX_OPCODES = 1_000_000  # A tensor takes about 35.
MAX_NAME = 1000

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class Builder:
    """Stands for a function. It is given the arguments as one tuple, which may hold anything."""

    build: Callable[[tuple[Any, ...]], Any]


def load(stream: BytesIO, named: Callable[[str], Any], persistent: Callable[[Any], Any]) -> Any:
    """The next pickle in `stream`, of protocol 2 or later. Raises ValueError if it is malformed.

    Sets become lists, and a dict keeps only the keys that are names.
    """
    machine = _Machine(named, persistent)
    try:
        for opcode, argument, _ in islice(pickletools.genops(stream), MAX_OPCODES):
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.step(opcode.name, argument)
    except LookupError:
        raise ValueError("its pickle uses a value that it never made") from None
    raise ValueError(f"its pickle has more than {MAX_OPCODES:,} opcodes")


def is_name(value: Any) -> bool:
    """Whether `value` is safe as a key. Hashing a nest of tuples can take for ever."""
    return isinstance(value, str) and len(value) <= MAX_NAME


class _Machine:
    def __init__(self, named: Callable[[str], Any], persistent: Callable[[Any], Any]):
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._named, self._persistent = named, persistent

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if opcode == "APPEND" else self._take_marked()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if opcode == "SETITEM" else self._take_marked()
                pairs = zip(items[::2], items[1::2], strict=True)
                self._top(dict).update(pair for pair in pairs if is_name(pair[0]))
            case "BUILD":  # The attributes of an OrderedDict, such as torch's `_metadata`.
                self._take(1)
                self._top(dict)
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return tuple(self._take_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(opcode[-1])))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ", 1) if opcode == "GLOBAL" else self._take(2)
                if all(map(is_name, parts)):
                    return self._named(".".join(parts))
            case "BINPERSID":
                return self._persistent(self.stack.pop())
            case "REDUCE":
                function, arguments = self._take(2)
                if isinstance(function, Builder) and isinstance(arguments, tuple):
                    return function.build(arguments)
        raise ValueError(f"its pickle has an unexpected {opcode}")

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_marked(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise ValueError(f"its pickle changes a value that is no {kind.__name__}")
        return self.stack[-1]
