"""Haystack's document store over one collection."""

import base64
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, Unpack

from haystack import Document, default_from_dict, default_to_dict
from haystack.dataclasses import ByteStream, SparseEmbedding
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy
from haystack.utils import Secret

from nearkit_client import adapting
from nearkit_client.adapting import EVERYTHING, METADATA, TEXT, Corpus, Entry, StoreSettings, in_thread
from nearkit_client.database import Client
from nearkit_client.errors import Invalid
from nearkit_client.haystack.connection import KEY_IF_SET, connect, described
from nearkit_client.haystack.filters import meta_path, translated
from nearkit_client.results import Hit, Item

Filters = dict[str, Any] | None
_BLOB, _WRITTEN = "blob", "written"  # keys of a payload
# Documents may lack embeddings, which takes a named field. And they compare equal only if no bit is lost.
_DEFAULTS: StoreSettings = {"using": adapting.DENSE, "dtype": "float64"}
_TYPE_NAMES = {bool: "boolean", int: "int", float: "float"}
# What `scale_score` does to a similarity. The divisors are those of Haystack's own store.
_SCALES: dict[str, Callable[[float], float]] = {
    "cosine": lambda score: (score + 1) / 2,
    "dot": lambda score: adapting.logistic(score / 100),
    "sparse_dot": lambda score: adapting.logistic(score / 100),
    "bm25": lambda score: adapting.logistic(score / 8),
}


class NearkitDocumentStore:
    """Documents in the collection `name`, which the first write creates with the `settings`.

    The database is `db`; or the server at `url`, with `api_key`; or the directory `path`. The last two are
    opened on first use, with `client_options` as further arguments of `Client` or `nearkit.open`.
    """

    def __init__(
        self,
        db: Client | None = None,
        name: str = "documents",
        *,
        url: str | None = None,
        path: str | os.PathLike[str] | None = None,
        api_key: Secret | None = KEY_IF_SET,
        client_options: dict[str, Any] | None = None,
        **settings: Unpack[StoreSettings],
    ) -> None:
        if sum(given is not None for given in (db, url, path)) > 1:
            raise Invalid("give only one of db, url and path")
        if not isinstance(api_key, Secret | None):
            raise Invalid("api_key: must be a Secret, such as Secret.from_env_var('NEARKIT_API_KEY')")
        self.name, self._db, self._settings = name, db, settings
        self._connection: dict[str, Any] = {
            "url": url,
            "path": None if path is None else os.fspath(path),
            "api_key": api_key,
            "client_options": client_options,
        }
        self._opened = None if db is None else self._corpus_in(db)

    def _corpus_in(self, db: Client) -> Corpus:
        return Corpus(db, self.name, **(_DEFAULTS | self._settings))

    @property
    def _corpus(self) -> Corpus:
        # Threads that come here together may each connect, which does no harm.
        if (corpus := self._opened) is None:
            corpus = self._opened = self._corpus_in(connect(**self._connection))
        return corpus

    def close(self) -> None:
        """Close what the store opened itself. A later call opens it again."""
        if self._db is None and (corpus := self._opened):
            self._opened = None
            corpus.db.close()

    def to_dict(self) -> dict[str, Any]:
        """A key is saved as the name of its environment variable."""
        connection = self._connection
        if self._db is not None:
            connection = described(self._db, connection["api_key"])
        return default_to_dict(self, name=self.name, **connection, **self._settings)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return default_from_dict(cls, data)

    def count_documents(self) -> int:
        return self._corpus.count()

    def count_documents_by_filter(self, filters: Filters) -> int:
        return self._corpus.count(translated(filters))

    def filter_documents(self, filters: Filters = None) -> list[Document]:
        """With their embeddings, in the order in which they were written."""
        corpus = self._corpus
        items = corpus.items(translated(filters), ["payload", "value"])
        ordered = sorted(items, key=lambda item: item.payload.get(_WRITTEN, []))
        return [_document(corpus, item) for item in ordered]

    def write_documents(
        self, documents: list[Document], policy: DuplicatePolicy = DuplicatePolicy.NONE
    ) -> int:
        """Returns how many were written. With no policy, a known id fails the call and nothing is written."""
        documents = list(documents) if isinstance(documents, Iterable) else [documents]
        if not all(isinstance(document, Document) for document in documents):
            raise Invalid("documents: must be a list of Documents")
        if (policy := DuplicatePolicy(policy)) != DuplicatePolicy.OVERWRITE:
            documents = list(self._new(documents, skip=policy == DuplicatePolicy.SKIP))
        now = time.time_ns() // 1000
        self._corpus.write(_entry(document, [now, place]) for place, document in enumerate(documents))
        return len(documents)

    def _new(self, documents: list[Document], skip: bool) -> Iterator[Document]:
        known = {item.id for item in self._corpus.get([document.id for document in documents], [])}
        for document in documents:
            if document.id not in known:
                known.add(document.id)
                yield document
            elif not skip:
                raise DuplicateDocumentError(f"the id {document.id!r:.80} is taken; nothing was written")

    def delete_documents(self, document_ids: list[str]) -> None:
        self._corpus.delete(document_ids)

    def delete_by_filter(self, filters: dict[str, Any]) -> int:
        return self._corpus.delete(filter=translated(filters) or {})

    def delete_all_documents(self, recreate_index: bool = False) -> None:
        """`recreate_index` drops the collection, so that the next write creates it anew."""
        if recreate_index:
            self._corpus.drop()
        else:
            self._corpus.delete(filter=EVERYTHING)

    def update_by_filter(self, filters: dict[str, Any], meta: dict[str, Any]) -> int:
        changes = {adapting.metadata_path(key): value for key, value in meta.items()}
        return self._corpus.update(translated(filters) or {}, changes)

    def count_unique_metadata_by_filter(self, filters: Filters, metadata_fields: list[str]) -> dict[str, int]:
        """Each element of a list counts as a value."""
        return {
            field.removeprefix("meta."): self._corpus.distinct(meta_path(field), _having(field, filters))
            for field in metadata_fields
        }

    def get_metadata_field_min_max(self, metadata_field: str) -> dict[str, Any]:
        path, ends = meta_path(metadata_field), {}
        for name, order_by, choose in ("min", path, min), ("max", f"-{path}", max):
            item = self._corpus.first(_having(metadata_field), order_by, [f"payload.{path}"])
            ends[name] = choose(_values_at(path, item.payload), default=None) if item else None
        return ends

    def get_metadata_field_unique_values(
        self,
        metadata_field: str,
        search_term: str | None = None,
        from_: int = 0,
        size: int = 10,
        filters: Filters = None,
    ) -> tuple[list[Any], int]:
        """A page of the values that contain `search_term`, sorted as text, and how many there are in all."""
        # A facet would be quicker, but it takes 1 and 1.0 for one value, and Haystack tells them apart.
        path, term = meta_path(metadata_field), (search_term or "").lower()
        items = self._corpus.items(_having(metadata_field, filters), [f"payload.{path}"])
        unique = {json.dumps(value): value for item in items for value in _values_at(path, item.payload)}
        values = sorted((value for value in unique.values() if term in str(value).lower()), key=str)
        return values[from_ : from_ + size], len(values)

    def get_metadata_fields_info(self) -> dict[str, dict[str, str]]:
        """Each key of the metadata with its type. No schema is kept, so this reads all the metadata."""
        return {
            key: {"type": _TYPE_NAMES.get(type(value), "keyword")}
            for item in self._corpus.items(None, [f"payload.{METADATA}"])
            for key, value in item.payload.get(METADATA, {}).items()
            if value is not None
        }

    def search(
        self,
        *,
        query: str | None = None,
        query_embedding: list[float] | None = None,
        query_sparse_embedding: SparseEmbedding | None = None,
        filters: Filters = None,
        top_k: int = 10,
        scale_score: bool = False,
        return_embedding: bool = False,
        **options: Any,
    ) -> list[Document]:
        """What the retrievers call. Several queries are fused. `options` are those of `Collection.search`."""
        if query is None and query_embedding is None and query_sparse_embedding is None:
            raise Invalid("give query, query_embedding or query_sparse_embedding")
        if return_embedding:
            options["include"] = ["payload", "value"]
        corpus, sparse = self._corpus, query_sparse_embedding and query_sparse_embedding.to_dict()
        hits, measure = corpus.search(
            top_k, query_embedding, query, sparse, filter=translated(filters), **options
        )
        similarity = adapting.similarity_of(measure)
        scale = _SCALES.get(measure, float) if scale_score else float
        return [_document(corpus, hit, scale(similarity(hit.distance))) for hit in hits]

    close_async = in_thread(close)
    count_documents_async = in_thread(count_documents)
    count_documents_by_filter_async = in_thread(count_documents_by_filter)
    filter_documents_async = in_thread(filter_documents)
    write_documents_async = in_thread(write_documents)
    delete_documents_async = in_thread(delete_documents)
    delete_by_filter_async = in_thread(delete_by_filter)
    delete_all_documents_async = in_thread(delete_all_documents)
    update_by_filter_async = in_thread(update_by_filter)
    count_unique_metadata_by_filter_async = in_thread(count_unique_metadata_by_filter)
    get_metadata_field_min_max_async = in_thread(get_metadata_field_min_max)
    get_metadata_field_unique_values_async = in_thread(get_metadata_field_unique_values)
    get_metadata_fields_info_async = in_thread(get_metadata_fields_info)
    search_async = in_thread(search)


def _having(field: str, filters: Filters = None) -> dict[str, Any]:
    return {"$and": [{meta_path(field): {"$ne": None}}, translated(filters) or {}]}


def _values_at(path: str, payload: Any) -> list[Any]:
    """The strings, numbers and booleans that the path reaches, in lists too."""
    reached = [payload]
    for key in path.split("."):
        found = [each.get(key) for each in reached if isinstance(each, dict)]
        reached = [part for each in found for part in (each if isinstance(each, list) else [each])]
    return [value for value in reached if isinstance(value, str | int | float)]


def _entry(document: Document, written: list[int]) -> Entry:
    payload = {TEXT: document.content, METADATA: document.meta or {}, _WRITTEN: written}
    if (blob := document.blob) is not None:
        data = base64.b64encode(blob.data).decode()
        payload[_BLOB] = {"data": data, "meta": blob.meta, "mime_type": blob.mime_type}
    sparse = document.sparse_embedding and document.sparse_embedding.to_dict()
    return Entry(document.id, payload, document.embedding, sparse)


def _document(corpus: Corpus, item: Item | Hit, score: float | None = None) -> Document:
    name, content, meta = adapting.contents(item)
    embedding, sparse = corpus.embeddings(item)
    if blob := item.payload.get(_BLOB):
        blob = ByteStream(base64.b64decode(blob["data"]), blob["meta"], blob["mime_type"])
    return Document(
        id=name,
        content=content,
        blob=blob,
        meta=meta,
        score=score,
        embedding=embedding,
        sparse_embedding=sparse and SparseEmbedding(**sparse),
    )
