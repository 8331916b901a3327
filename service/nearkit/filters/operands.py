"""A filter's operands, packed into bytes that compiled code reads as they are.

A packed token is a head, whose first byte is its kind, and then its content.
A *cut* is a packed token with a side. It marks a place in the order of all tokens, which is by kind and then
by value. A range lies between two cuts.
"""

import struct
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import orjson
from numba import types
from numba.extending import intrinsic

from nearkit.filters.instants import KEY_BYTES, read_instant
from nearkit.filters.tokens import COMPOUND, EXACT, FLOAT_BYTES, NUMBER, STRING, Token, nearest_float
from nearkit.filters.vocabulary import WORD_BYTES, Key, key_of, word_at
from nearkit.filters.walker import byte_at, past_value, quote_or_escape
from nearkit.kernels.blobs import copy_bytes
from nearkit.kernels.jit import I32, U8, inlined, kernel
from nearkit.kernels.native import address_of, array_at, stack_space
from nearkit.kernels.pacing import checkpoint
from nearkit.kernels.records import record, record_at

Bytes = Annotated[bytes, types.Bytes(types.uint8, 1, "C", readonly=True)]

# The sides of a cut: the least result of `vocabulary.compare` that lies past it.
_BEFORE_ALL, BEFORE, AFTER, _AFTER_ALL = -1, 0, 1, 2

_HEAD = struct.Struct("=Bxhid")
head_at = record_at(record(kind=np.uint8, unused=np.uint8, side=np.int16, size=np.int32, number=float))
HEAD_BYTES = _HEAD.size

# By kind, the cuts before and after all of its tokens.
KIND_STARTS = [_HEAD.pack(kind, _BEFORE_ALL, 0, 0) for kind in range(COMPOUND + 1)]
KIND_ENDS = [_HEAD.pack(kind, _AFTER_ALL, 0, 0) for kind in range(COMPOUND + 1)]

_ONLY_JSON = (
    orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_RUN = 1 << 17  # values packed at a time: packing holds the GIL, and allocates over 300 bytes for each
_QUOTE, _MINUS, _ZERO, _NINE, _COMMA, _CLOSE_ARRAY = b'"-09,]'
MOST_DIGITS = 19  # any integer of this many digits fits a uint64


def packed(token: Token, side: int = BEFORE) -> bytes:
    kind, content = token
    return _HEAD.pack(kind, side, len(content), nearest_float(token)) + content


def pack_plain(values: Sequence[Any]) -> tuple[bytes, Sequence[int]]:
    """Pack the integers and ordinary strings of a list. Also returns the places of the values left over."""
    if len(values) <= _RUN:
        return _pack_run(values)
    parts, left = [], []
    for start in range(0, len(values), _RUN):
        checkpoint()
        tokens, places = _pack_run(values[start : start + _RUN])
        parts.append(tokens)
        left += [start + place for place in places]
    return b"".join(parts), left


def _pack_run(values: Sequence[Any]) -> tuple[bytes, Sequence[int]]:
    """Writing the list as JSON is the quickest way to get it out of Python's objects."""
    try:
        text = orjson.dumps(values, option=_ONLY_JSON)
    except orjson.JSONEncodeError:
        return b"", range(len(values))
    tokens = np.empty(len(text) + (HEAD_BYTES + FLOAT_BYTES) * len(values), np.uint8)
    left = np.empty(len(values) + 1, np.int32)
    size = _pack_plain(text, tokens, left)
    return tokens[:size].tobytes(), left[: left[-1]].tolist()


@intrinsic
def start_of(typing: Any, content: Any) -> Any:
    """The address of a `bytes` object's content."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(content)(context, builder, args[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.int64))

    return types.int64(content), emit


@inlined
def key_at(at: int) -> Key:
    head = head_at(at)
    return key_of(np.int64(head.kind), at + HEAD_BYTES, np.int64(head.size), head.number)  # type: ignore[arg-type]


@inlined
def past_token(at: int) -> int:
    return at + HEAD_BYTES + head_at(at).size


@inlined
def read_digits(at: int, end: int) -> tuple[Any, int]:
    """The number that the digits at `at` spell, if there are at most `MOST_DIGITS`, and where they end."""
    magnitude = np.uint64(0)
    while at < end and _ZERO <= byte_at(at) <= _NINE:
        magnitude, at = magnitude * np.uint64(10) + np.uint64(byte_at(at) - _ZERO), at + 1
    return magnitude, at


@inlined
def _put(to: int, kind: int, number: float, content: int, size: int) -> int:
    head = head_at(to)
    head.kind, head.unused, head.side, head.size, head.number = kind, 0, BEFORE, size, number
    if size < WORD_BYTES:
        copy_bytes(to + HEAD_BYTES, content, size)
    else:
        for word in range((size + WORD_BYTES - 1) // WORD_BYTES):
            at = min(WORD_BYTES * word, size - WORD_BYTES)  # the last word may overlap the one before
            array_at(to + HEAD_BYTES + at, 1, np.int64)[0] = word_at(content + at)
    return to + HEAD_BYTES + size


@kernel
def _pack_plain(text: Bytes, tokens: U8, left: I32) -> int:
    """`text` is an array without spaces. Returns the bytes packed. `left` ends with its own count."""
    at, end, to, left_count = start_of(text) + 1, start_of(text) + len(text), address_of(tokens), 0
    instant = array_at(stack_space(KEY_BYTES), KEY_BYTES, np.uint8)
    small = array_at(stack_space(FLOAT_BYTES), 1, np.float64)
    for place in range(len(left) - 1):
        if byte_at(at) == _QUOTE:
            past = quote_or_escape(at + 1, end)
            size = past - at - 1
            if byte_at(past) == _QUOTE and not (
                _ZERO <= byte_at(at + 1) <= _NINE and read_instant(array_at(at + 1, size, np.uint8), instant)
            ):
                to, at = _put(to, STRING, 0.0, at + 1, size), past + 2
                continue
        else:
            digits = at + (byte_at(at) == _MINUS)
            magnitude, past = read_digits(digits, end)
            if past - digits <= MOST_DIGITS and (byte_at(past) == _COMMA or byte_at(past) == _CLOSE_ARRAY):
                small[0] = number = float(magnitude) if digits == at else -float(magnitude)
                if abs(number) < EXACT:
                    to = _put(to, NUMBER, number, address_of(small), FLOAT_BYTES)
                else:
                    to = _put(to, NUMBER, number, at, past - at)
                at = past + 1
                continue
        left[left_count], left_count, at = place, left_count + 1, past_value(at, end) + 1
    left[-1] = left_count
    return to - address_of(tokens)
