"""What the adapters for LangChain, LlamaIndex and Haystack share: a collection of texts with embeddings.

An item's payload has its `text` and its `metadata`, so any adapter reads what another wrote.
"""

import asyncio
import functools
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypedDict, TypeVar, Unpack

import numpy as np

from nearkit_client.collection import Choice, Filter, Info
from nearkit_client.database import Client
from nearkit_client.errors import CollectionNotFound, Conflict, Invalid
from nearkit_client.results import Hit, Item
from nearkit_client.wire import DEFAULT_LANGUAGE

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

TEXT, METADATA = "text", "metadata"  # keys of a payload
DENSE, SPARSE = "embedding", "sparse_embedding"  # names of fields
EVERYTHING: Filter = {"$id": {"$exists": True}}
NOTHING: Filter = {"$id": {"$in": []}}
_UNNAMED = "query"  # what a fusion calls the values of a collection that has no named fields
_LAYOUT_SECONDS = 1.0  # how long a layout is trusted, since an alias may move to another collection


class StoreSettings(TypedDict, total=False):
    metric: Choice
    dtype: str
    index: Choice
    recall: float
    language: str
    using: str


class Entry(NamedTuple):
    id: str
    payload: dict[str, Any]
    embedding: Sequence[float] | None
    sparse: Mapping[str, Any] | None = None


class Ranked(NamedTuple):
    hits: Sequence[Hit]
    measure: str  # what their distances are: a metric, "bm25", or a type of fusion


_NO_HITS = Ranked((), "")


class _Layout(NamedTuple):
    named: bool  # whether the collection has named fields
    dense: str  # where the embeddings go
    metrics: dict[str, str]  # of each field that there is
    expires: float  # by time.monotonic

    def check_dense(self) -> None:
        """Embeddings under another name than `dense` mean that the store was not told which field to use."""
        if self.dense not in self.metrics and (others := self.metrics.keys() - {SPARSE}):
            raise Invalid(f"using: there is no field {self.dense}; name one of {', '.join(sorted(others))}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around the imports of a framework, to say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This adapter needs the extra {extra}: in a checkout, pip install '.[{extra}]', "
            f"or './client[{extra}]' if you have the client alone",
            name=error.name,
        ) from error


def in_thread(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The async form of a blocking method. It follows a subclass that overrides the method."""

    @functools.wraps(method)
    async def awaitable(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(getattr(self, method.__name__), *args, **kwargs)

    return awaitable


def logistic(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2  # unlike the form with exp, this can't overflow


def similarity_of(measure: str) -> Callable[[float], float]:
    """The function from a distance to a score that is higher for a better hit."""
    if measure == "cosine":
        return lambda distance: 1 - distance
    if measure in ("dot", "sparse_dot", "bm25", "rrf"):
        return lambda distance: -distance
    if measure == "scores":
        return lambda distance: logistic(-distance)
    return lambda distance: 1 / (1 + distance)


def metadata_path(key: str) -> str:
    return f"{METADATA}.{key}"


def contents(item: Item | Hit) -> tuple[str, Any, dict[str, Any]]:
    """Its id, text and metadata."""
    payload = item.payload or {}
    metadata = payload.get(METADATA) or {}
    if TEXT not in payload or not isinstance(metadata, dict):
        raise Invalid(
            f"the item {item.id!r:.80} is not a document: its payload must have {TEXT}, "
            f"and may have an object {METADATA}"
        )
    return str(item.id), payload[TEXT], metadata


def refuse_unknown(arguments: Mapping[str, Any], hint: str) -> None:
    """Were another store's filter or namespace ignored, a delete or a write would reach too far."""
    if arguments:
        raise Invalid(f"{min(arguments)}: unknown; {hint}")


def _type_of(choice: Choice) -> str:
    return choice if isinstance(choice, str) else choice.get("type", "scores")


def _array(embedding: Sequence[float] | None) -> np.ndarray | None:
    """The frameworks hold embeddings in lists, which are many times slower to check and send."""
    return None if embedding is None else np.asarray(embedding)


class Corpus:
    """A collection that the first write creates, when `dim` is known. Until then it reads as empty."""

    def __init__(self, db: Client, name: str, **settings: Unpack[StoreSettings]) -> None:
        if not isinstance(db, Client):
            raise Invalid(
                f"db: must be a Client or what nearkit.open returns, not {type(db).__name__}; "
                "the async methods use that one too"
            )
        if unknown := settings.keys() - StoreSettings.__annotations__:
            known = ", ".join(StoreSettings.__annotations__)
            raise Invalid(f"{min(unknown)}: unknown setting; there are {known}")
        self.db, self.collection = db, db[name]
        self._using = settings.pop("using", None)
        self._language = settings.pop("language", None)
        self._space: dict[str, Any] = dict(settings)
        self._layout: _Layout | None = None  # remembered, so that a search is one request

    def _or_empty(self, empty: T, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        try:
            return call(*args, **kwargs)
        except CollectionNotFound:
            self._layout = None
            return empty

    def _learn(self, info: Info) -> _Layout:
        named = "fields" in info
        spaces = info["fields"] if named else {_UNNAMED: info}
        metrics = {name: _type_of(space["metric"]) for name, space in spaces.items()}
        dense = (self._using or DENSE) if named else _UNNAMED
        if dense in metrics and "metric" in self._space:
            self._check_setting("metric", _type_of(self._space["metric"]), metrics[dense])
        if self._language:
            has = (info.get("text") or {}).get(TEXT, {}).get("language", DEFAULT_LANGUAGE)
            self._check_setting("language", self._language, has)
        self._layout = layout = _Layout(named, dense, metrics, time.monotonic() + _LAYOUT_SECONDS)
        return layout

    def _check_setting(self, setting: str, asked: str, has: str) -> None:
        if asked != has:
            raise Conflict(
                f"{setting}: the collection {self.collection.name!r} has {has}; "
                f"leave {setting} out, or use another name"
            )

    def _layout_now(self) -> _Layout | None:
        info = self._or_empty(None, self.collection.info)
        return self._learn(info) if info else None

    def _prepare(self, dim: int | None, sparse: bool) -> _Layout:
        """Create the collection, or add the fields that it lacks."""
        layout, space = self._layout_now(), {"metric": "cosine", **self._space, "dim": dim}
        if layout is None:
            settings: dict[str, Any] = {"fields": {}} if self._using else space
            text = {TEXT: {"language": self._language}} if self._language else None
            try:
                self.db.create(self.collection.name, text=text, **settings)
            except Conflict:
                if self._layout_now() is None:  # otherwise another writer was first
                    raise
            layout = self._learn(self.collection.info())
        if not layout.named:
            if sparse:
                raise Invalid(f"{SPARSE}: needs a collection with named fields; use a new name")
            return layout
        if not self._using:
            layout.check_dense()
        wanted = {layout.dense: dim is not None and space, SPARSE: sparse and {"metric": "sparse_dot"}}
        missing = {name: own for name, own in wanted.items() if own and name not in layout.metrics}
        return self._learn(self.collection.patch(fields=missing)) if missing else layout

    def write(self, entries: Iterable[Entry]) -> None:
        """Of several entries with one id, the last is stored."""
        unique = {entry.id: entry for entry in entries}
        if not unique:
            return
        ids, payloads, embeddings, sparse = zip(*unique.values(), strict=True)
        dims = {len(each) for each in embeddings if each is not None}
        if len(dims) > 1:  # checked here, or the collection could be created with the wrong one
            raise Invalid(f"the embeddings differ in length, from {min(dims)} to {max(dims)}; use one model")
        layout = self._prepare(max(dims, default=None), any(sparse))
        values: Any = [*map(_array, embeddings)]
        if layout.named:
            columns = {layout.dense: values, SPARSE: sparse}
            values = {name: column for name, column in columns.items() if name in layout.metrics}
        self.collection.upsert(ids, values, payloads)

    def search(
        self,
        k: int,
        embedding: Sequence[float] | None = None,
        text: str | None = None,
        sparse: Mapping[str, Any] | None = None,
        alpha: float | None = None,
        **options: Any,
    ) -> Ranked:
        """By all that is given, fused if that is several. `alpha` weighs the embedding against the text."""
        layout = self._layout
        if (
            layout is not None
            and time.monotonic() < layout.expires
            and (embedding is None or layout.dense in layout.metrics)
            and (sparse is None or SPARSE in layout.metrics)
        ):
            with suppress(Invalid):  # the fields may have changed; any other cause comes up again below
                return self._search(layout, k, embedding, text, sparse, alpha, **options)
        return self._search(self._layout_now(), k, embedding, text, sparse, alpha, **options)

    def _search(
        self,
        layout: _Layout | None,
        k: int,
        embedding: Sequence[float] | None,
        text: str | None,
        sparse: Mapping[str, Any] | None,
        alpha: float | None,
        /,
        **options: Any,
    ) -> Ranked:
        if layout is None or k == 0:
            return _NO_HITS
        query: dict[str, Any] = {}
        if embedding is not None and layout.dense in layout.metrics:
            query[layout.dense] = _array(embedding)
        elif embedding is not None:
            layout.check_dense()
        if sparse is not None and SPARSE in layout.metrics:
            query[SPARSE] = sparse
        measures = [layout.metrics[name] for name in query]
        if text is not None:
            options["text"] = {TEXT: text}
            measures.append("bm25")
        if not measures:  # no document has such an embedding yet
            return _NO_HITS
        fusion = options.pop("fusion", None) or {}
        if len(measures) > 1:
            fusion = {"type": fusion} if isinstance(fusion, str) else fusion
            if alpha is not None:
                if not 0 <= alpha <= 1:
                    raise Invalid("alpha: must be from 0, for keywords alone, to 1, for the embedding alone")
                fusion = {**fusion, "weights": {layout.dense: alpha, "text": 1 - alpha}}
            options["fusion"], measures = fusion or None, [_type_of(fusion)]
        if layout.named and len(query) != 1 and layout.dense in layout.metrics:
            options.setdefault("using", layout.dense)  # the field in which MMR keeps hits apart
        values = (query or None) if layout.named else query.get(_UNNAMED)
        return Ranked(self._or_empty((), self.collection.search, values, k, **options), measures[0])

    def embeddings(self, item: Item | Hit) -> tuple[list[float] | None, dict[str, list[Any]] | None]:
        """The dense and the sparse embedding of an item that was read with its value."""
        if item.value is None:
            return None, None
        plain = item.to_dict()["value"]
        if not isinstance(plain, dict):
            return plain, None
        return plain.get(self._using or DENSE), plain.get(SPARSE)

    def get(self, ids: Iterable[str], include: Sequence[str]) -> Sequence[Item]:
        return self._or_empty((), self.collection.get, ids, include=include)

    def items(self, filter: Filter | None, include: Sequence[str]) -> Sequence[Item]:
        return self._or_empty([], list, self.collection.items(filter, include=include))

    def first(self, filter: Filter, order_by: str, include: Sequence[str]) -> Item | None:
        page = self._or_empty(
            None, self.collection.scroll, filter, order_by=order_by, limit=1, include=include
        )
        return page.items[0] if page else None

    def count(self, filter: Filter | None = None) -> int:
        return self._or_empty(0, self.collection.count, filter)

    def distinct(self, path: str, filter: Filter) -> int:
        return self._or_empty({"distinct": 0}, self.collection.facet, path, filter, 1)["distinct"]

    def update(self, filter: Filter, changes: Mapping[str, Any]) -> int:
        return self._or_empty(0, self.collection.update, filter=filter, set=changes)

    def delete(self, ids: Iterable[str] | None = None, filter: Filter | None = None) -> int:
        return self._or_empty(0, self.collection.delete, ids, filter=filter)

    def drop(self) -> None:
        self._or_empty(None, self.db.drop, self.collection.name)
        self._layout = None
