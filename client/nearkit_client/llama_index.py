"""nearkit as a vector store of LlamaIndex."""

import re
from collections.abc import Sequence
from typing import Any, Unpack

from nearkit_client import adapting
from nearkit_client.adapting import (
    EVERYTHING,
    METADATA,
    NOTHING,
    TEXT,
    Corpus,
    Entry,
    StoreSettings,
    in_thread,
    metadata_path,
)
from nearkit_client.collection import Choice, Filter
from nearkit_client.database import Client
from nearkit_client.errors import Invalid
from nearkit_client.results import Hit, Item

with adapting.needs_extra("llama-index"):
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.schema import BaseNode, MetadataMode, TextNode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
        MetadataFilter,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

_NODE = "node"  # the key of a payload under which LlamaIndex's own form of the node is kept
_SOURCE = metadata_path("ref_doc_id")
_EMBEDDING_MODES = ("default", "mmr", "hybrid")
_TEXT_MODES = ("text_search", "sparse", "hybrid")
_MMR_THRESHOLD = 0.5
_CONDITIONS = {"and": "$and", "or": "$or", "not": "$nor"}
_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$in",
    "all": "$all",
    "contains": "$eq",
}


class NearkitVectorStore(BasePydanticVectorStore):
    """Nodes in the collection `name`, which the first write creates with the `settings`.

    `fusion` says how a hybrid query combines its rankings. A retriever's `vector_store_kwargs` may override
    it, and hold other options of `Collection.search`.
    """

    name: str
    stores_text: bool = True
    flat_metadata: bool = False
    _corpus: Corpus = PrivateAttr()
    _fusion: Choice | None = PrivateAttr()

    def __init__(
        self, db: Client, name: str, *, fusion: Choice | None = None, **settings: Unpack[StoreSettings]
    ) -> None:
        super().__init__(name=name)
        self._corpus, self._fusion = Corpus(db, name, **settings), fusion

    @classmethod
    def class_name(cls) -> str:
        return "NearkitVectorStore"

    @property
    def client(self) -> Client:
        return self._corpus.db

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Replaces the nodes with the same ids."""
        self._corpus.write(map(_entry, nodes))
        return [node.node_id for node in nodes]

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """With their embeddings, in the order of `node_ids` if that is given."""
        corpus, nodes = self._corpus, {}
        for item in corpus.items(_filter(filters, node_ids), ["payload", "value"]):
            nodes[item.id] = node = _node(item)
            node.embedding = corpus.embeddings(item)[0]
        return [nodes[name] for name in node_ids or nodes if name in nodes]

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete the nodes that were made from this document."""
        adapting.refuse_unknown(delete_kwargs, "this delete takes ref_doc_id")
        self._corpus.delete(filter={_SOURCE: {"$eq": ref_doc_id}})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        """Given both, a node must match both."""
        adapting.refuse_unknown(delete_kwargs, "this delete takes node_ids and filters")
        filter = _filter(filters)
        if node_ids is None and filter is None:
            raise Invalid("give node_ids or filters; to delete every node, call clear()")
        self._corpus.delete(node_ids, filter)

    def clear(self) -> None:
        self._corpus.delete(filter=EVERYTHING)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        mode, k = query.mode, query.similarity_top_k
        by_embedding, by_text = mode in _EMBEDDING_MODES, mode in _TEXT_MODES
        if not by_embedding and not by_text:
            raise Invalid(f"mode: must be one of {', '.join(dict.fromkeys(_EMBEDDING_MODES + _TEXT_MODES))}")
        if by_embedding and query.query_embedding is None:
            raise Invalid("query_embedding: is needed in this mode")
        if by_text and query.query_str is None:
            raise Invalid("query_str: is needed in this mode")
        if mode == "mmr":
            kwargs = _mmr_options(query, **kwargs)
        elif mode == "hybrid":
            k, kwargs = query.hybrid_top_k or k, {"fusion": self._fusion, "alpha": query.alpha} | kwargs
        elif by_text:
            k = query.sparse_top_k or k
        # An index whose nodes are all kept here passes an empty `node_ids` to mean no restriction.
        filter = _filter(query.filters, query.node_ids or None, query.doc_ids)
        embedding, text = (
            query.query_embedding if by_embedding else None,
            query.query_str if by_text else None,
        )
        hits, measure = self._corpus.search(k, embedding, text, filter=filter, **kwargs)
        similarity = adapting.similarity_of(measure)
        return VectorStoreQueryResult(
            [*map(_node, hits)], [similarity(hit.distance) for hit in hits], [str(hit.id) for hit in hits]
        )

    async_add = in_thread(add)
    aget_nodes = in_thread(get_nodes)
    adelete = in_thread(delete)
    adelete_nodes = in_thread(delete_nodes)
    aclear = in_thread(clear)
    aquery = in_thread(query)


def _mmr_options(
    query: VectorStoreQuery,
    mmr_threshold: float = _MMR_THRESHOLD,
    mmr_prefetch_k: int | None = None,
    mmr_prefetch_factor: float = 5,
    **options: Any,
) -> dict[str, Any]:
    k = query.similarity_top_k
    weight = mmr_threshold if query.mmr_threshold is None else query.mmr_threshold
    return {"mmr": weight, "diverse": max(k, mmr_prefetch_k or int(k * mmr_prefetch_factor))} | options


def _entry(node: BaseNode) -> Entry:
    metadata = node_to_metadata_dict(node, remove_text=True)
    own = {key: metadata.pop(key) for key in ("_node_content", "_node_type")}
    payload = {TEXT: node.get_content(MetadataMode.NONE), METADATA: metadata, _NODE: own}
    return Entry(node.node_id, payload, node.get_embedding())


def _node(item: Item | Hit) -> BaseNode:
    name, text, metadata = adapting.contents(item)
    if _NODE in item.payload:
        return metadata_dict_to_node(item.payload[_NODE], text or None)
    return TextNode(id_=name, text=text or "", metadata=metadata)


def _filter(
    filters: MetadataFilters | None, node_ids: list[str] | None = None, doc_ids: list[str] | None = None
) -> Filter | None:
    parts = [_translated(filters)] if filters and filters.filters else []
    parts += [
        {path: {"$in": ids}} for path, ids in (("$id", node_ids), (_SOURCE, doc_ids)) if ids is not None
    ]
    return {"$and": parts} if len(parts) > 1 else parts[0] if parts else None


def _translated(filter: MetadataFilters | MetadataFilter) -> Filter:
    if isinstance(filter, MetadataFilters):
        parts, condition = [*map(_translated, filter.filters)], _CONDITIONS[filter.condition or "and"]
        if len(parts) == 1 and condition != "$nor":
            return parts[0]
        return {condition: parts} if parts else {}  # {} matches all in a read, and a write refuses it
    path, operator, value = metadata_path(filter.key), filter.operator, filter.value
    # A condition on a list holds if one element meets it. With this beside it, only the whole value counts.
    no_elements = {f"{path}.0": {"$exists": False}}
    if operator == "is_empty":
        return {"$or": [{path: {"$in": [None, ""]}} | no_elements, {path: {"$size": 0}}]}
    if value is None:  # to LlamaIndex nothing equals None, not even a missing value
        return EVERYTHING if operator == "!=" else NOTHING
    if operator in ("text_match", "text_match_insensitive"):
        if not isinstance(value, str):
            raise Invalid(f"filters: a text match on {filter.key:.80} needs a string")
        return {path: {"$regex": ("" if operator == "text_match" else "(?i)") + re.escape(value)}}
    if operator == "contains" and isinstance(value, str):  # an element of a list, or a part of a string
        return {"$or": [{path: value}, {path: {"$regex": re.escape(value)}} | no_elements]}
    if operator == "all" and value == []:
        return {path: {"$ne": None}}
    return {path: {_OPERATORS[operator]: value}}
