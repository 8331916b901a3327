import re
from functools import partial

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from nearkit_client import Invalid
from nearkit_client.langchain import NearkitVectorStore
from tests.frameworks.corpus import best, bm25, cosines, embed, fused, texts

TEXTS = texts()
IDS = [f"{n:02}" for n in range(len(TEXTS))]
METADATAS = [{"n": n, "text": "own", "by": {"team": "ab"[n % 2]}} for n in range(len(TEXTS))]


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, db):
        return NearkitVectorStore(db, "docs", self.get_embeddings())


class Seeded(Embeddings):
    def embed_documents(self, texts):
        return [*map(embed, texts)]

    def embed_query(self, text):
        return embed(text)


@pytest.fixture
def store(db):
    return NearkitVectorStore.from_texts(TEXTS, Seeded(), METADATAS, ids=IDS, db=db, name="docs")


def numbers(documents):
    return [document.metadata["n"] for document in documents]


async def test_each_mode_ranks_and_scores_as_the_reference_does(store):
    cosine, keyword, hybrid = cosines("pump", TEXTS), bm25("pump", TEXTS), fused("pump", TEXTS)
    for mode, distances, relevance in [
        ("vector", 1 - cosine, cosine.clip(0, 1)),
        ("keyword", -keyword, keyword / (1 + keyword)),
        ("hybrid", -hybrid, 1 / (1 + np.exp(-hybrid))),
    ]:
        for method, scores in ("with_score", distances), ("with_relevance_scores", relevance):
            found = getattr(store, f"similarity_search_{method}")("pump", 5, mode=mode)
            assert found == await getattr(store, f"asimilarity_search_{method}")("pump", 5, mode=mode)
            documents, given = zip(*found, strict=True)
            assert distances[numbers(documents)] == pytest.approx(np.sort(distances)[:5], abs=1e-5)
            assert given == pytest.approx(scores[numbers(documents)], abs=1e-5)


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
def test_relevance_falls_from_1_to_0_under_any_metric(db, metric):
    store = NearkitVectorStore.from_texts(TEXTS, Seeded(), db=db, name="docs", metric=metric)
    for options in {}, {"mode": "hybrid", "fusion": "rrf"}:
        scores = [score for _, score in store.similarity_search_with_relevance_scores("pump", 40, **options)]
        assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1


async def test_mmr_chooses_as_langchain_does(store):
    own = InMemoryVectorStore.from_texts(TEXTS, Seeded(), METADATAS, ids=IDS)
    for weight in 0.2, 0.7:
        options = {"k": 6, "fetch_k": 15, "lambda_mult": weight}
        expected = own.max_marginal_relevance_search("pump", **options)
        retriever = store.as_retriever(search_type="mmr", search_kwargs=options)
        assert retriever.invoke("pump") == await retriever.ainvoke("pump") == expected
        assert await store.amax_marginal_relevance_search_by_vector(embed("pump"), **options) == expected
    assert len(store.max_marginal_relevance_search("pump", k=25, mode="hybrid")) == 25


def test_filters_are_on_the_metadata(store):
    for filter, expected in [
        ({}, range(40)),
        ({"text": "own", "by.team": "a", "n": {"$lt": 5}}, [0, 2, 4]),
        ({"$or": [{"n": 1}, {"$and": [{"n": {"$in": [2, 3]}}, {"$not": {"by.team": "a"}}]}]}, [1, 3]),
        ({"$nor": [{"n": {"$gt": 1}}], "$id": {"$ne": "00"}}, [1]),
    ]:
        assert sorted(numbers(store.similarity_search("pump", 40, filter=filter))) == list(expected)
    with pytest.raises(Invalid, match="must be a dict"):
        store.similarity_search("pump", filter=lambda document: True)


@pytest.mark.parametrize(
    ("filter", "suggested"),
    [
        ({"n": {"gte": 38}}, '{"n": {"$gte": ...}}'),
        ({"$or": [{"n": 1}, {"by": {"age": {">": 3}}}]}, '{"by.age": {"$gt": ...}}'),
        ({"must": [{"key": "n", "match": {"value": 1}}]}, '{"$and": [...]}'),
        ({"$not": {"field": "n", "operator": "==", "value": 1}}, '{"year": {"$gte": 2020}}'),
        ({"$not": {"term": {"n": 1}}}, '{"lang": "en"}'),
    ],
)
def test_another_notation_is_refused_with_a_filter_that_the_store_takes(store, filter, suggested):
    for call in partial(store.similarity_search, "pump"), store.delete:
        with pytest.raises(Invalid, match=re.escape(f"write {suggested}")):
            call(filter=filter)


def test_metadata_that_looks_like_another_notation_is_found_by_eq(store):
    store.add_texts(["odd"], [{"term": {"gte": 1}}], ids=["odd"])
    found = store.similarity_search("odd", filter={"term": {"$eq": {"gte": 1}}})
    assert [document.id for document in found] == ["odd"]


def test_a_delete_takes_no_more_than_it_names(store):
    for arguments in {}, {"filter": {}}, {"filter": {"$and": [{}]}}, {"ids": IDS, "where": {"n": 1}}:
        with pytest.raises(Invalid):
            store.delete(**arguments)
    store.delete([])
    store.delete(IDS[:4], filter={"by.team": "a"})
    store.delete(filter={"n": {"$gte": 5}})
    assert numbers(store.get_by_ids(IDS)) == [1, 3, 4]


async def test_ids_and_metadatas_must_fit_the_texts(db):
    store = await NearkitVectorStore.afrom_texts([], Seeded(), db=db, name="docs")
    with pytest.raises(Invalid, match="ids: has 1 entries for 2 texts"):
        store.add_texts(["a", "b"], ids=["1"])
    with pytest.raises(Invalid, match="not one string"):
        store.add_texts("pump")
    for metadatas in ["an id"], {"year": 2020}:
        with pytest.raises(Invalid, match="a dict for each text"):
            store.add_texts(["a"], metadatas)
    with pytest.raises(Invalid, match="namespace: unknown"):
        await store.aadd_texts(["a"], namespace="acme")
    assert store.add_texts(["a", "b"], [None, {}], ids=np.array(["1", "1"]), batch_size=9) == ["1", "1"]
    assert store.add_texts(iter(["a", "b"]), ids=["1", "1"]) == ["1", "1"]
    assert store.similarity_search("a") == [Document("b", id="1")]


def test_an_id_that_was_given_as_a_number_is_found_and_deleted_by_it(db):
    store = NearkitVectorStore.from_texts(["a", "b"], Seeded(), ids=[0, 1], db=db, name="docs")
    with pytest.raises(Invalid, match="not one string"):
        store.delete("01")
    store.delete([0])
    assert store.get_by_ids([0, 1]) == [Document("b", id="1")]


def test_the_indexing_api_keeps_a_store_in_step(db):
    store, records = NearkitVectorStore(db, "docs", Seeded()), InMemoryRecordManager("docs")
    for kept in TEXTS[:6], TEXTS[3:8]:
        index([Document(text) for text in kept], records, store, cleanup="full", key_encoder="sha256")
        assert {document.page_content for document in store.similarity_search("pump", 40)} == set(kept)


def test_a_tenant_works_with_its_own_key(server, served):
    NearkitVectorStore.from_texts(TEXTS, Seeded(), METADATAS, ids=IDS, db=served, name="shared")
    key = served.create_key("a", filter={"metadata.by.team": "a"}, write=True)["key"]
    with server.client(api_key=key) as own:
        store = NearkitVectorStore(own, "shared", Seeded())
        store.add_texts(["pump"], [{"n": 40, "by": {"team": "a"}}])
        expected = [40, *(2 * n for n in best(cosines("pump", TEXTS[::2]), 3))]
        assert numbers(store.similarity_search("pump")) == expected
    served.drop("shared")
