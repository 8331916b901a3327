"""The buckets of all tables, from the likeliest to hold a neighbor on down (Lv et al., Multi-Probe LSH).

A table's functions are ordered by how cheap their second choice is. A bucket is known by the last
function that it alters, and leads to at most three dearer ones: take that function's next choice,
alter the next function too, or alter the next one instead. This reaches every bucket exactly once.
"""

from typing import NamedTuple

import numpy as np

from nearkit.indexes.lsh.family import Guesses
from nearkit.indexes.lsh.tables import KEY_BITS, key_term, own_key
from nearkit.kernels.jit import I64, I64Rows, helper, inlined


class Frontier(NamedTuple):
    heap: I64  # a cost in the bits of a float32, which sort like it, above an index into `buckets`
    buckets: I64  # a key, a table, the place of the last function altered, and its choice
    orders: I64Rows  # by table: the extra cost of each function's second choice, above the function


def new_frontier(tables: int, hashes: int, probes: int) -> Frontier:
    room = tables + 3 * probes
    return Frontier(np.empty(room, np.int64), np.empty(room, np.int64), np.empty((tables, hashes), np.int64))


@inlined
def _ranked(cost: float, index: int) -> int:
    return np.int64(np.float32(cost).view(np.int32)) << 32 | index  # type: ignore[return-value]


@inlined
def _cost(ranked: int) -> float:
    return np.int32(ranked >> 32).view(np.float32)  # type: ignore[return-value]


@inlined
def _rise(heap: I64, at: int, ranked: int) -> None:
    while at and heap[at - 1 >> 1] > ranked:
        heap[at], at = heap[at - 1 >> 1], at - 1 >> 1
    heap[at] = ranked


@inlined
def _pop(heap: I64, size: int) -> int:
    """The gap sinks to the bottom with no branch to mispredict, and the last one rises from there."""
    best, at = heap[0], 0
    while 2 * at + 2 < size:
        child = 2 * at + 1
        child += heap[child + 1] < heap[child]
        heap[at], at = heap[child], child
    _rise(heap, at, heap[size - 1])
    return best


@inlined
def _push(frontier: Frontier, made: int, taken: int, cost: float, key: int, where: int) -> int:
    if not cost < np.inf:
        return made
    frontier.buckets[made] = (key & (1 << KEY_BITS) - 1) << 32 | where
    _rise(frontier.heap, made - taken, _ranked(max(cost, 0.0), made))
    return made + 1


@inlined
def _change(guesses: Guesses, q: int, function: int, old: int, new: int) -> tuple[float, int]:
    """What another choice for one function adds to a bucket's cost and to its key."""
    symbols, costs = guesses.symbols[q], guesses.costs[q]
    step = key_term(function, symbols[new, function]) - key_term(function, symbols[old, function])
    return costs[new, function] - costs[old, function], step


@inlined
def _order(guesses: Guesses, q: int, table: int, order: I64) -> None:
    for done in range(len(order)):
        function, at = table * len(order) + done, done
        ranked = _ranked(guesses.costs[q, 1, function] - guesses.costs[q, 0, function], function)
        while at and order[at - 1] > ranked:
            order[at], at = order[at - 1], at - 1
        order[at] = ranked


@helper
def list_probes(guesses: Guesses, q: int, frontier: Frontier, probes: I64) -> int:
    """Write a key above a table for each probe. Returns how many: fewer, if the guesses run out."""
    (tables, hashes), choices, made = frontier.orders.shape, guesses.costs.shape[1], 0
    for table in range(tables):
        cost = 0.0
        for function in range(table * hashes, (table + 1) * hashes):
            cost += guesses.costs[q, 0, function]
        made = _push(frontier, made, 0, cost, own_key(guesses, q, table, hashes), table << 16)
    for probe in range(len(probes)):
        if probe == made:
            return probe
        best, taken = _pop(frontier.heap, made - probe), probe + 1
        cost, bucket = _cost(best), frontier.buckets[best & 0xFFFFFFFF]
        key, table, place, choice = bucket >> 32, bucket >> 16 & 0xFFFF, bucket >> 8 & 0xFF, bucket & 0xFF
        probes[probe], order = key << 32 | table, frontier.orders[table]
        if choice == 0:
            _order(guesses, q, table, order)
            place = -1
        last = order[max(place, 0)] & 0xFFFFFFFF
        if 0 < choice < choices - 1:
            extra, step = _change(guesses, q, last, choice, choice + 1)
            made = _push(frontier, made, taken, cost + extra, key + step, (bucket & 0xFFFFFFFF) + 1)
        if place + 1 < hashes:
            where = table << 16 | place + 1 << 8 | 1
            extra, step = _change(guesses, q, order[place + 1] & 0xFFFFFFFF, 0, 1)
            made = _push(frontier, made, taken, cost + extra, key + step, where)
            if choice == 1:
                saved, back = _change(guesses, q, last, 1, 0)
                made = _push(frontier, made, taken, cost + extra + saved, key + step + back, where)
    return len(probes)
