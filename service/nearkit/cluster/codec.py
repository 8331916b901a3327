"""Messages between nodes: JSON, followed by the raw bytes of its arrays. Unpacking never runs code."""

import dataclasses
import json
import math
import operator
import re
import secrets
import struct
from collections import UserList
from typing import Any

import numpy as np
from xxhash import xxh3_64

from nearkit.engine.operations import OPERATIONS
from nearkit.engine.query.picked import Picked
from nearkit.engine.query.shards import PORTABLE
from nearkit.engine.router import Via
from nearkit.kernels.blobs import NO_OFFSETS, Blobs
from nearkit.kernels.distinct import distinct
from nearkit.models.base import Model
from nearkit.models.requests import SearchOptions
from nearkit.storage.record import Changes
from nearkit_client.errors import Unavailable

_CHECKSUM_BYTES = 8  # a message starts with the checksum of all the rest
_HEADER = struct.Struct("<16sQQ")  # the mark, and the lengths of the JSON and of the arrays
# The key that marks an encoded object. It is random, so that no user's JSON contains it.
_MARK = secrets.token_hex(8)
_ALIGNMENT = 8
_REQUESTS: dict[str, type[Model]] = {
    each.request.__name__: each.request for each in OPERATIONS.values() if each.via is not Via.BACKEND
}
_REQUESTS[SearchOptions.__name__] = SearchOptions
_NUMBERS = re.compile(r"[<>|][biuf][1248]")


class Strings(UserList[bytes]):
    """A list of byte strings that is sent as two arrays, the bytes and their offsets, and not as JSON."""


class Oversized(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


def _blobs(kind: str, blobs: Blobs) -> dict[str, Any]:
    offsets = None if blobs.width else blobs.offsets[: blobs.length + 1] - blobs.offsets[0]
    return {_MARK: kind, "data": blobs.used(), "width": blobs.width, "offsets": offsets}


def _request(request: Model) -> dict[str, Any]:
    """Of a search, only the options are sent. Its queries are sent separately, already encoded."""
    kind = SearchOptions if isinstance(request, SearchOptions) else type(request)
    given = {name: getattr(request, name) for name in request.model_fields_set & kind.model_fields.keys()}
    fields = {name: part.model_dump() if isinstance(part, Model) else part for name, part in given.items()}
    return {_MARK: "request", "kind": kind.__name__, "fields": fields}


def _record(record: Any) -> dict[str, Any]:
    given = {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    # `Blobs` is a tuple, so the JSON encoder would write it as a list without calling `describe`.
    fields = {
        name: _blobs("blobs", part) if isinstance(part, Blobs) else part for name, part in given.items()
    }
    return {_MARK: "record", "kind": type(record).__name__, "fields": fields}


def pack(message: Any, most_bytes: float = math.inf) -> bytes:
    """Raises `Oversized`, with their size, if the `Picked` blobs in the message exceed `most_bytes`."""
    attached: list[bytes] = []
    picked_bytes = 0

    def describe(thing: Any) -> Any:
        nonlocal picked_bytes
        match thing:
            case np.ndarray(dtype=dtype) if dtype.hasobject:
                return {_MARK: "objects", "list": thing.tolist()}
            case np.ndarray():
                data = thing.tobytes()
                attached.extend((data, bytes(-len(data) % _ALIGNMENT)))
                return {_MARK: "array", "dtype": thing.dtype.str, "shape": thing.shape}
            case np.generic():
                return thing.item()
            case Picked():
                rows, places = distinct(thing.rows)
                picked_bytes += int(thing.source.sizes_of(rows).sum())
                if picked_bytes > most_bytes:
                    return None  # too large to send: just go on adding up the sizes
                source = _blobs("blobs", thing.source.take(rows))
                return {_MARK: "picked", "source": source, "rows": places}
            case Strings():
                return _blobs("strings", Blobs.of(thing.data))
            case Changes():
                return {name: Strings(column) for name, column in vars(thing).items()} | {_MARK: "changes"}
            case Model():
                return _request(thing)
            case _ if type(thing).__name__ in PORTABLE:
                return _record(thing)
        raise TypeError(f"a {type(thing).__name__} can't be sent to another node")

    text = json.dumps(message, default=describe, separators=(",", ":"), check_circular=False).encode()
    if picked_bytes > most_bytes:
        raise Oversized(picked_bytes)
    text += b" " * (-len(text) % _ALIGNMENT)
    return _with_header(text, attached)


def _with_header(text: bytes, attached: list[bytes]) -> bytes:
    parts = [_HEADER.pack(_MARK.encode(), len(text), sum(map(len, attached))), text, *attached]
    checksum = xxh3_64()
    for part in parts:
        checksum.update(part)
    return b"".join([checksum.digest(), *parts])


def unpack(message: bytearray) -> Any:
    """The inverse of `pack`. Its arrays are views of `message`, and trailing bytes are ignored."""
    try:
        return _unpack(message)
    except (
        struct.error,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise Unavailable(
            f"a message from another node can't be read ({error!s:.200}); do all run the same nearkit?"
        ) from None


def _decoded_blobs(data: Any, width: Any, offsets: Any) -> Blobs:
    """Kernels read blobs without bounds checks, so their sizes are checked here."""
    if (data.dtype, data.ndim, type(width)) == (np.uint8, 1, int):
        if 0 < width < 1 << 32 and not len(data) % width:
            return Blobs(data, NO_OFFSETS, width, len(data) // width)
        typed = not width and (offsets.dtype, offsets.ndim) == (np.int64, 1) and len(offsets)
        if (
            typed
            and offsets[0] == 0
            and offsets[-1] == len(data)
            and not np.count_nonzero(offsets[1:] < offsets[:-1])
        ):
            return Blobs(data, offsets, 0, len(offsets) - 1)
    raise ValueError("the sizes of blobs are not those of their bytes")


def _unpack(message: bytearray) -> Any:
    raw_mark, text_size, arrays_size = _HEADER.unpack_from(message, _CHECKSUM_BYTES)
    checksummed = memoryview(message)[_CHECKSUM_BYTES:][: _HEADER.size + text_size + arrays_size]
    if xxh3_64(checksummed).digest() != message[:_CHECKSUM_BYTES]:
        raise ValueError("it is cut short, or fails its checksum")
    mark, body = raw_mark.decode(), checksummed[_HEADER.size :]
    unread = body[text_size:]  # arrays come in the order of the JSON, so no byte is read twice

    def decode(fields: dict[str, Any]) -> Any:
        nonlocal unread
        if mark not in fields:
            return fields
        match fields.pop(mark), fields:
            case "array", {"dtype": str(dtype), "shape": list(shape)} if _NUMBERS.fullmatch(dtype):
                shape = [*map(operator.index, shape)]  # Python's integers, whose product can't overflow
                if min(shape, default=0) < 0 or math.prod(shape) > len(unread):
                    raise ValueError("an array does not fit in it")
                array = np.frombuffer(unread, dtype, math.prod(shape)).reshape(shape)
                unread = unread[array.nbytes + -array.nbytes % _ALIGNMENT :]
                return array
            case "objects", {"list": list(objects)}:
                return np.fromiter(objects, object, len(objects))
            case "strings", _:
                return _decoded_blobs(**fields).tolist()
            case "blobs", _:
                return _decoded_blobs(**fields)
            case "picked", {"source": Blobs() as source, "rows": np.ndarray(ndim=1) as rows}:
                if rows.dtype != np.int32 or np.count_nonzero(rows.view(np.uint32) >= source.length):
                    raise ValueError("it picks a blob that is not there")
                return Picked(source, rows)
            case "request", {"kind": str(kind), "fields": dict(given)}:
                return _REQUESTS[kind].model_validate(given)
            case "record", {"kind": str(kind), "fields": dict(given)}:
                return PORTABLE[kind](**given)
            case "changes", _:
                return Changes(**fields)
        raise ValueError("it holds an object of no known kind")

    return json.loads(str(body[:text_size], "ascii"), object_hook=decode)
