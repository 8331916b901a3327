"""`group_by` across shards.

Each of the best groups is among the best of the shard that holds its nearest member. Its other members
may lie on shards where it is not, so those are asked again, for just the groups that they left out.
"""

import itertools
from typing import Any

import numpy as np

from nearkit import limits
from nearkit.cluster.merging import Hits, Part
from nearkit.filters.tokens import Token, token_of
from nearkit.models.requests import SearchOptions


def _best_groups(values: list[Any], wanted: int) -> dict[Token, Any]:
    """From one query's hits, nearest first."""
    best: dict[Token, Any] = {}
    for value in values:
        if len(best) == wanted:
            break
        best.setdefault(token_of(value), value)
    return best


def left_out(parts: list[Part], queries: int, request: SearchOptions) -> dict[int, dict[int, list[Any]]]:
    """By shard and query, the groups to ask for again."""
    hits, last = Hits.of(parts), request.offset + request.wanted
    spans = itertools.pairwise(hits.offsets(queries).tolist())
    best = [_best_groups(hits.columns["groups"][start:end], last) for start, end in spans]
    asks: dict[int, dict[int, list[Any]]] = {}
    for shard, places, answers in parts:
        for query, (start, end) in zip(places.tolist(), itertools.pairwise(answers.offsets), strict=True):
            given = set(map(token_of, (answers.groups or [])[start:end]))
            wanted = list(best[query].items())[request.offset :]
            # A shard that gave fewer groups than it was asked for has no others.
            if len(given) == last and (values := [value for token, value in wanted if token not in given]):
                asks.setdefault(shard, {})[query] = values
    return asks


def choose(hits: Hits, queries: int, request: SearchOptions) -> tuple[np.ndarray, np.ndarray]:
    """The places of the hits to reply with, and per query whether there were more."""
    last, size = request.offset + request.wanted, request.group_size or 1
    kept, more = [], np.zeros(queries, bool)
    for query, (start, end) in enumerate(itertools.pairwise(hits.offsets(queries).tolist())):
        seen: dict[Token, list[int]] = {}
        for place in range(start, end):
            seen.setdefault(token_of(hits.columns["groups"][place]), []).append(place)
        members = sorted(
            place for group in list(seen.values())[request.offset : last] for place in group[:size]
        )
        kept += members[: limits.ITEMS]
        more[query] = len(seen) > last or len(members) > limits.ITEMS
    return np.array(kept, np.int64), more
