"""JSON values as tokens: a kind and some bytes, equal exactly when the values are equal in a filter."""

import json
import struct
from typing import Any

MISSING, WORD, NUMBER, STRING, COMPOUND = range(5)
EXACT = 2.0**53  # every integer below this is a float
FLOAT_BYTES = 8

Token = tuple[int, bytes]

ABSENT: Token = (MISSING, b"")
NULL: Token = (WORD, b"null")

_FLOAT = struct.Struct("d")


def token_of(value: Any) -> Token:
    """A number is its float while that is exact, and past that its digits, of which there are 16 or more."""
    if isinstance(value, str):
        return STRING, value.encode()
    if value is None or isinstance(value, bool):
        return WORD, json.dumps(value).encode()
    if isinstance(value, int | float):
        return NUMBER, _FLOAT.pack(value + 0.0) if abs(value) < EXACT else b"%d" % value  # -0.0 + 0.0 is 0.0
    return COMPOUND, json.dumps(_with_integers(value), sort_keys=True).encode()


def number_in(content: bytes) -> int | float:
    return _FLOAT.unpack(content)[0] if len(content) == FLOAT_BYTES else int(content)


def nearest_float(token: Token) -> float:
    """Infinite for an integer past all floats, and 0 for what is not a number."""
    kind, content = token
    if kind != NUMBER:
        return 0.0
    return number_in(content) if len(content) == FLOAT_BYTES else float(content)


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_integers(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_integers(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
