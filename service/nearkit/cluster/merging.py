"""The hits of several shards as one list, by query, then distance, then id."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkit.indexes.flat import Flat
from nearkit_client.answers import Answers

_COLUMNS = ("payloads", "witnesses", "groups")


class Part(NamedTuple):
    """One shard's answers to some of the queries."""

    shard: int
    queries: np.ndarray
    answers: Answers


class Hits(NamedTuple):
    queries: np.ndarray  # whose hit each is
    ids: np.ndarray
    distances: np.ndarray
    columns: dict[str, list[Any]]  # as `Answers` names them

    @staticmethod
    def of(parts: Sequence[Part]) -> "Hits":
        answers = [part.answers for part in parts]
        hits = Hits(
            np.concatenate([part.queries.repeat(np.diff(part.answers.offsets)) for part in parts]),
            np.concatenate([some.ids for some in answers]),
            np.concatenate([some.distances for some in answers]),
            {
                name: list(itertools.chain.from_iterable(getattr(some, name) for some in answers))
                for name in _COLUMNS
                if getattr(answers[0], name) is not None
            },
        )
        return hits.take(np.lexsort((hits._id_keys(), hits.distances, hits.queries)))

    def _id_keys(self) -> np.ndarray:
        """Numbers that sort as the ids do, wherever distances tie."""
        if self.ids.dtype.kind != "O":
            return self.ids
        _, places, counts = np.unique(self.distances, return_inverse=True, return_counts=True)
        tied, ids = np.flatnonzero(counts[places] > 1).tolist(), self.ids
        keys = np.zeros(len(ids), np.int64)
        keys[sorted(tied, key=lambda at: (isinstance(ids[at], str), ids[at]))] = np.arange(len(tied))
        return keys

    def take(self, which: np.ndarray) -> "Hits":
        places = which.tolist()
        columns = {name: [column[at] for at in places] for name, column in self.columns.items()}
        return Hits(self.queries[which], self.ids[which], self.distances[which], columns)

    def offsets(self, queries: int) -> np.ndarray:
        return self.queries.searchsorted(np.arange(queries + 1))

    def ranks(self) -> np.ndarray:
        """Each hit's place among its query's, from 0."""
        return np.arange(len(self.queries)) - self.queries.searchsorted(self.queries)


def for_any(parts: Sequence[Part], queries: int, flags: Sequence[np.ndarray]) -> np.ndarray:
    """Per query, whether it is flagged in some part."""
    flagged = np.zeros(queries, bool)
    for part, marks in zip(parts, flags, strict=True):
        flagged[part.queries] |= marks
    return flagged


def explained(parts: Sequence[Part], queries: int) -> list[dict[str, Any]]:
    """The work is summed, and the recall is that of the shard which expects least."""
    facts: list[list[dict[str, Any]]] = [[] for _ in range(queries)]
    for part in parts:
        for query, fact in zip(part.queries.tolist(), part.answers.explain or (), strict=True):
            facts[query].append(fact)
    merged = []
    for each in facts:
        recalls = [fact["expected_recall"] for fact in each]
        merged.append(
            {
                "plan": next((fact["plan"] for fact in each if fact["plan"] != Flat.name), Flat.name),
                "distances": sum(fact["distances"] for fact in each),
                "took_ms": 0.0,
                "expected_recall": None if None in recalls else min(recalls),
            }
        )
    return merged


def joined(chunks: list[Answers]) -> Answers:
    """The answers to runs of queries, one after another."""
    if len(chunks) == 1:
        return chunks[0]
    fields: dict[str, Any] = {}
    for name, first in vars(chunks[0]).items():
        columns = [getattr(chunk, name) for chunk in chunks]
        if name == "offsets":
            fields[name] = np.concatenate([[0], *map(np.diff, columns)]).cumsum()
        elif isinstance(first, np.ndarray):
            fields[name] = np.concatenate(columns)
        elif first is not None:
            fields[name] = list(itertools.chain.from_iterable(columns))
    return Answers(**fields)
