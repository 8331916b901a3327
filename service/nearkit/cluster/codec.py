"""Messages between nodes: JSON, with arrays and bytes carried raw behind it. Reading one runs no code."""

import json
import secrets
import struct
from collections import UserList
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkit.kernels.blobs import Blobs
from nearkit.storage.record import Changes
from nearkit_client.answers import Answers

_HEADER = struct.Struct("<16sQ")  # the mark, and the length of the JSON
# Tells our own objects from users' JSON, which can't know it.
_MARK = secrets.token_hex(8)
_ALIGNMENT = 8


class Strings(UserList[bytes]):
    """A list of byte strings, marked so that it travels as two arrays."""


def _strings(strings: Sequence[bytes] | None) -> dict[str, Any] | None:
    if strings is None:
        return None
    blobs = Blobs.of(list(strings))
    return {_MARK: "strings", "data": blobs.data, "sizes": blobs.sizes()}


def pack(message: Any) -> bytes:
    attached: list[bytes] = []
    size = 0

    def describe(thing: Any) -> Any:
        nonlocal size
        match thing:
            case np.ndarray(dtype=dtype) if dtype.hasobject:
                return {_MARK: "objects", "list": thing.tolist()}
            case np.ndarray():
                data = thing.tobytes()
                attached.extend((data, bytes(-len(data) % _ALIGNMENT)))
                start, size = size, size + len(data) + len(attached[-1])
                return {_MARK: "array", "dtype": thing.dtype.str, "shape": thing.shape, "start": start}
            case np.generic():
                return thing.item()
            case Strings():
                return _strings(thing.data)
            case Answers():
                return vars(thing) | {_MARK: "answers", "payloads": _strings(thing.payloads)}
            case Changes():
                return {name: _strings(column) for name, column in vars(thing).items()} | {_MARK: "changes"}
        raise TypeError(f"a {type(thing).__name__} can't be sent to another node")

    text = json.dumps(message, default=describe, separators=(",", ":"), check_circular=False).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return b"".join([_HEADER.pack(_MARK.encode(), len(text)), text, *attached])


def unpack(message: bytearray) -> Any:
    """Its arrays are views of the message."""
    raw_mark, length = _HEADER.unpack_from(message)
    mark, end = raw_mark.decode(), _HEADER.size + length

    def revive(fields: dict[str, Any]) -> Any:
        match fields.pop(mark, None):
            case "array":
                dtype = np.dtype(fields["dtype"])
                if dtype.kind not in "biuf":
                    raise ValueError(f"an array of {dtype} is not one of numbers")
                return np.ndarray(fields["shape"], dtype, message, end + fields["start"])
            case "objects":
                return np.fromiter(fields["list"], object, len(fields["list"]))
            case "strings":
                return Blobs.of_sizes(fields["data"], fields["sizes"]).tolist()
            case "answers":
                return Answers(**fields)
            case "changes":
                return Changes(**fields)
        return fields

    return json.loads(message[_HEADER.size : end], object_hook=revive)
