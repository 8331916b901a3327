"""nearkit as a vector store of LangChain."""

import asyncio
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, Unpack, get_args

from nearkit_client import adapting, dialects
from nearkit_client.adapting import METADATA, TEXT, Corpus, Entry, Ranked, StoreSettings, contents
from nearkit_client.collection import Choice, Filter
from nearkit_client.database import Client
from nearkit_client.errors import Invalid, shown
from nearkit_client.results import Hit, Item

with adapting.needs_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore

T = TypeVar("T")
Mode = Literal["vector", "keyword", "hybrid"]
Metadatas = Sequence[dict[str, Any]] | None
Ids = Sequence[str | None] | None
Scored = list[tuple[Document, float]]
_MODES = get_args(Mode)


class NearkitVectorStore(VectorStore):
    """Documents in the collection `name`, which the first write creates with the `settings`.

    `mode` says what a search by a string goes by, and `fusion` how a hybrid one combines the two. A search
    may override either. It also takes a `filter` on the metadata, and the options of `Collection.search`.
    """

    def __init__(
        self,
        db: Client,
        name: str,
        embedding: Embeddings,
        *,
        mode: Mode = "vector",
        fusion: Choice | None = None,
        **settings: Unpack[StoreSettings],
    ) -> None:
        self._corpus = Corpus(db, name, **settings)
        self._embedding, self._mode, self._fusion = embedding, _checked(mode), fusion

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        *,
        ids: Ids = None,
        **kwargs: Any,
    ) -> Self:
        """`kwargs` are for the constructor: `db`, `name` and any others."""
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        *,
        ids: Ids = None,
        **kwargs: Any,
    ) -> Self:
        store = cls(embedding=embedding, **kwargs)
        await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        """Replaces the documents with the same ids. A text without one gets a random UUID."""
        names, texts, payloads = _columns(texts, metadatas, ids, **kwargs)
        return self._write(names, payloads, self._embedding.embed_documents(texts)) if texts else []

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        names, texts, payloads = _columns(texts, metadatas, ids, **kwargs)
        embeddings = await self._embedding.aembed_documents(texts) if texts else []
        return await asyncio.to_thread(self._write, names, payloads, embeddings)

    def _write(self, ids: list[str], payloads: list[Any], embeddings: list[list[float]]) -> list[str]:
        self._corpus.write(Entry(*parts) for parts in zip(ids, payloads, embeddings, strict=True))
        return ids

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [*map(_document, self._corpus.get(_names(ids), ["payload"]))]

    def delete(self, ids: list[str] | None = None, *, filter: Filter | None = None, **kwargs: Any) -> bool:
        """Given both, a document must match both."""
        adapting.refuse_unknown(kwargs, "this delete takes ids and filter")
        if ids is None and not filter:
            raise Invalid(f"give ids or a filter; to delete every document, filter={adapting.EVERYTHING}")
        self._corpus.delete(None if ids is None else _names(ids), _translated(filter))
        return True

    def _search(
        self,
        k: int,
        embedding: list[float] | None,
        text: str | None = None,
        filter: Filter | None = None,
        **options: Any,
    ) -> Ranked:
        options.setdefault("fusion", self._fusion)
        return self._corpus.search(k, embedding, text, filter=_translated(filter), **options)

    def _ranked(self, query: str, k: int, mode: Mode | None = None, **options: Any) -> Ranked:
        mode = _checked(mode or self._mode)
        embedding = None if mode == "keyword" else self._embedding.embed_query(query)
        return self._search(k, embedding, None if mode == "vector" else query, **options)

    async def _aranked(self, query: str, k: int, mode: Mode | None = None, **options: Any) -> Ranked:
        mode = _checked(mode or self._mode)
        embedding = None if mode == "keyword" else await self._embedding.aembed_query(query)
        return await asyncio.to_thread(
            self._search, k, embedding, None if mode == "vector" else query, **options
        )

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return _documents(self._ranked(query, k, **kwargs))

    async def asimilarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return _documents(await self._aranked(query, k, **kwargs))

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        """The scores are distances: lower is nearer."""
        return _with_distances(self._ranked(query, k, **kwargs))

    async def asimilarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return _with_distances(await self._aranked(query, k, **kwargs))

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return _with_relevance(self._ranked(query, k, **kwargs))

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> Scored:
        return _with_relevance(await self._aranked(query, k, **kwargs))

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return _documents(self._search(k, embedding, **kwargs))

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> Scored:
        return _with_distances(self._search(k, embedding, **kwargs))

    asimilarity_search_with_score_by_vector = adapting.in_thread(similarity_search_with_score_by_vector)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.similarity_search(query, k, mmr=lambda_mult, diverse=max(k, fetch_k), **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return await self.asimilarity_search(query, k, mmr=lambda_mult, diverse=max(k, fetch_k), **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.similarity_search_by_vector(
            embedding, k, mmr=lambda_mult, diverse=max(k, fetch_k), **kwargs
        )


def _checked(mode: Mode) -> Mode:
    if mode not in _MODES:
        raise Invalid(f"mode: must be one of {', '.join(_MODES)}")
    return mode


def _names(ids: Iterable[Any]) -> list[str]:
    """LangChain's ids are strings, so 7 names the same document as "7". A missing id becomes empty."""
    if isinstance(ids, str):
        raise Invalid("ids: must be a list of ids, not one string")
    return ["" if name is None else str(name) for name in ids]


def _columns(
    texts: Iterable[str], metadatas: Metadatas, ids: Ids, batch_size: int | None = None, **unknown: Any
) -> tuple[list[str], list[str], list[Any]]:
    """The ids, texts and payloads. They are checked before any text is embedded, which may cost money.

    LangChain's `index` passes a `batch_size`. The client splits a large write by itself.
    """
    adapting.refuse_unknown(unknown, "this write takes texts, metadatas and ids")
    if isinstance(texts, str):
        raise Invalid("texts: must be a list of strings, not one string")
    texts = list(texts)
    names = [name or str(uuid.uuid4()) for name in _one_each("ids", ids, len(texts), _names)]
    pairs = zip(texts, _one_each("metadatas", metadatas, len(texts), _dicts), strict=True)
    return names, texts, [{TEXT: text, METADATA: metadata} for text, metadata in pairs]


def _one_each(name: str, given: Any, count: int, read: Callable[[Iterable[Any]], list[T]]) -> list[T]:
    entries = read([None] * count if given is None or not len(given) else given)
    if len(entries) != count:
        raise Invalid(f"{name}: has {len(entries)} entries for {count} texts; give one for each")
    return entries


def _dicts(metadatas: Iterable[Any]) -> list[dict[str, Any]]:
    dicts: list[Any] = [{} if metadata is None else metadata for metadata in metadatas]
    if not all(isinstance(metadata, dict) for metadata in dicts):
        raise Invalid("metadatas: must be a list with a dict for each text")
    return dicts


def _translated(filter: Filter | None) -> Filter | None:
    return None if filter is None else _on_metadata(filter)


def _on_metadata(filter: Any) -> Filter:
    """The same filter, with its paths leading into the metadata."""
    if not isinstance(filter, Mapping):
        raise Invalid(f"filter: must be a dict, such as {{'lang': 'en'}}, not {type(filter).__name__}")
    if mistake := dialects.mistake_in_whole(filter):
        raise Invalid(f"filter: {mistake}")
    translated = {}
    for key, condition in filter.items():
        if key in ("$and", "$or", "$nor") and isinstance(condition, list | tuple):
            condition = [*map(_on_metadata, condition)]
        elif key == "$not":
            condition = _on_metadata(condition)
        elif not dialects.is_operator(key):
            key = _path_for(str(key), condition)
        translated[key] = condition
    return translated


def _path_for(key: str, condition: Any) -> str:
    if not dialects.has_operators(condition) and (mistake := dialects.mistake_in(key, condition)):
        raise Invalid(f"filter.{shown(key)}: {mistake}")
    return adapting.metadata_path(key)


def _document(item: Item | Hit) -> Document:
    name, text, metadata = contents(item)
    return Document(text or "", id=name, metadata=metadata)


def _documents(ranked: Ranked) -> list[Document]:
    return [*map(_document, ranked.hits)]


def _with_distances(ranked: Ranked) -> Scored:
    return [(_document(hit), hit.distance) for hit in ranked.hits]


def _with_relevance(ranked: Ranked) -> Scored:
    """LangChain asks for scores from 0 to 1."""
    similarity = adapting.similarity_of(ranked.measure)

    def relevance(distance: float) -> float:
        score = similarity(distance)
        return score / (1 + score) if ranked.measure == "bm25" else min(max(score, 0.0), 1.0)

    return [(_document(hit), relevance(hit.distance)) for hit in ranked.hits]
