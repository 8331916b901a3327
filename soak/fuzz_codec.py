"""python -m soak.fuzz_codec [--seconds 600]: the messages between nodes, whole and spoiled."""

import dataclasses
import json
import math
import tracemalloc
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

from nearkit.cluster import codec
from nearkit.engine.query.groups import Refill
from nearkit.engine.query.hits import Hits, Provenance
from nearkit.engine.query.ordering import Ordering
from nearkit.engine.query.picked import Picked
from nearkit.engine.query.spec import FilterSpec, Included, Queries, SearchSpec
from nearkit.engine.query.text import TextQueries
from nearkit.engine.query.tokens import Tokens
from nearkit.filters.tokens import token_of
from nearkit.kernels.blobs import Blobs
from nearkit.models.base import Model
from nearkit.models.requests import Count, Get, SearchOptions
from nearkit.storage.record import Changes
from nearkit_client.errors import Unavailable
from soak import fuzzing, mutations

DTYPES = ["?", "u1", "i2", "i4", "i8", "u8", "f2", "f4", ">f4", "f8"]


def array(random: Random) -> np.ndarray:
    shape, dtype = random.choices(range(5), k=random.randrange(4)), np.dtype(random.choice(DTYPES))
    made = np.frombuffer(random.randbytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    return made.T if random.random() < 0.3 else made


def strings(random: Random) -> list[bytes]:
    return [random.randbytes(random.randrange(12)) for _ in range(random.randrange(4))]


def picked(random: Random) -> Picked:
    width = random.randrange(4)
    source = Blobs.of([random.randbytes(width or random.randrange(9)) for _ in range(5)], width)
    return Picked(source, np.array(random.choices(range(5), k=random.randrange(8)), np.int32))


def queries(random: Random) -> Queries:
    text = TextQueries([{"a.b": mutations.text(random)}], random.choice([None, Blobs.of(strings(random))]))
    optional = picked(random), [FilterSpec(condition(random))], text
    return Queries("body", Blobs.of(strings(random)), *(random.choice([None, each]) for each in optional))


def ordering(random: Random) -> Ordering:
    first = Ordering(random.choice(["a.b", "-a"]), None)
    cursor = first.cursor_at(token_of(random.choice([random.random(), "x", True])), b"\x02id")
    return random.choice([first, Ordering(first.order_by, cursor)])


def condition(random: Random) -> dict[str, Any]:
    return {"a.b": {random.choice(["$eq", "$gt", "$ne"]): random.choice([random.random(), "x", 10**30])}}


def search_options(random: Random) -> SearchOptions:
    return SearchOptions(k=random.randrange(1, 99), filter=condition(random), include=["payload.a"])


def part(random: Random) -> Any:
    match random.randrange(13):
        case 0:
            return array(random)
        case 1:
            return codec.Strings(strings(random))
        case 2:
            return np.array([random.choice([7, mutations.text(random)]) for _ in range(3)], object)
        case 3:
            provenance = Provenance(mutations.text(random), *(array(random) for _ in range(3)))
            return Hits(array(random), array(random), {"ids": picked(random)}, array(random), provenance)
        case 4:
            return Changes(*(strings(random) for _ in range(6)))
        case 5:
            return queries(random)
        case 6:
            return Refill(queries(random), picked(random), random.random() < 0.5, picked(random))
        case 7:
            return Included(paths=[mutations.text(random)], group_by=mutations.text(random))
        case 8:
            return random.choice([FilterSpec(condition(random)), SearchSpec(search_options(random))])
        case 9:
            count, get = Count(filter=condition(random)), Get(ids=[7, "a"], include=["value"])
            return random.choice([count, get, search_options(random)])
        case 10:
            return random.choice([ordering(random), Tokens(array(random), picked(random))])
    return random.choice([mutations.value(random), {"\ud800": [math.nan, -math.inf, -(10**40)]}])


def comparable(thing: Any) -> Any:
    """What `json` can't write, in a form that it can, so that two messages can be compared as text."""
    match thing:
        case Model():
            return [type(thing).__name__, thing.model_dump(exclude_unset=True)]
        case np.ndarray():
            held = thing.tolist() if thing.dtype.hasobject else thing.tobytes()
            return [thing.dtype.str, thing.shape, held]
        case codec.Strings():
            return thing.data
        case Picked():
            return thing.tolist()
        case bytes():
            return {"hex": thing.hex()}
    sent = [getattr(thing, field.name) for field in dataclasses.fields(thing) if field.init]
    return [type(thing).__name__, sent]


def spoiled_within(random: Random, packed: bytes) -> bytes:
    """The message, spoiled and then given the right checksum, so that the parser gets to see it."""
    _, size, _ = codec._HEADER.unpack_from(packed, codec._CHECKSUM_BYTES)
    body = packed[codec._CHECKSUM_BYTES + codec._HEADER.size :]
    text, arrays = body[:size], body[size:]
    if random.random() < 0.2:
        arrays = mutations.spoiled_bytes(random, arrays)
    else:
        text = random.choice([mutations.spoiled_bytes, mutations.spoiled_json])(random, text)
    return codec._with_header(text, [arrays])


def peak_to_unpack(message: bytearray) -> int:
    """By `tracemalloc`, which also sees memory that is reserved and never touched.

    Tracing is left on, since each start and stop leaks about a kilobyte.
    """
    tracemalloc.start()
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    with suppress(Unavailable):
        codec.unpack(message)
    return tracemalloc.get_traced_memory()[1] - before


def case(random: Random) -> None:
    ordinary = mutations.value(random)
    assert repr(codec.unpack(bytearray(codec.pack(ordinary)))) == repr(json.loads(json.dumps(ordinary)))
    message = [part(random) for _ in range(random.randrange(1, 4))]
    packed, expected = codec.pack(message), json.dumps(message, default=comparable)
    assert json.dumps(codec.unpack(bytearray(packed)), default=comparable) == expected
    with suppress(Unavailable):
        read = codec.unpack(bytearray(mutations.spoiled_bytes(random, packed)))
        assert json.dumps(read, default=comparable) == expected

    spoiled = bytearray(spoiled_within(random, packed))
    # Now and then Python rebuilds a table of its own, of some megabytes, but never twice in a row.
    assert any(peak_to_unpack(spoiled) < (1 << 20) + 100 * len(spoiled) for _ in range(2))


if __name__ == "__main__":
    fuzzing.main(case, __doc__)
