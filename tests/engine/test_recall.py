"""Recall targets hold, on data and queries chosen to break them."""

import numpy as np
import pytest

import nearkit
from nearkit.engine.recall.curve import RUNGS, Curve
from nearkit.indexes.graph import Graph
from tests.support.servers import eventually

DIM, ITEMS = 96, 40_000


def embeddings(seed, count):
    """Hard enough that a narrow beam misses, and easy enough that the graph beats the scan."""
    sheet = np.random.default_rng(0).normal(size=(16, DIM))
    return (np.random.default_rng(seed).normal(size=(count, 16)) @ sheet).astype(np.float32)


def true_distances(queries, points, metric="l2"):
    products = queries.astype(float) @ points.astype(float).T
    if metric == "dot":
        return -products
    return np.sqrt(
        np.abs(
            np.square(queries, dtype=float).sum(1)[:, None]
            + np.square(points, dtype=float).sum(1)
            - 2 * products
        )
    )


def assert_holds(results, queries, points, k, target, metric="l2"):
    kth = np.partition(true_distances(queries, points, metric), k - 1, axis=1)[:, k - 1 : k]
    found = np.array([[hit.distance for hit in hits] for hits in results])
    assert found.shape == (len(queries), k)
    missed = (found > kth + 1e-6 * np.abs(kth)).mean(axis=1)
    assert missed.mean() <= 1.2 * (1 - target) + 2 * missed.std() / np.sqrt(len(missed))


def by_graph(results):
    return np.mean([not hits.exact for hits in results])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("recall")
    with nearkit.open(path) as db:
        points = embeddings(1, ITEMS)
        collection = db.create("c", metric="l2", dim=DIM)
        collection.upsert(range(ITEMS), points, [{"n": i, "x": float(x)} for i, x in enumerate(points[:, 0])])
        assert collection.wait()["active_index"] == "hnsw"
    return path


@pytest.fixture
def collection(directory):
    """Loaded, and never searched."""
    for measured in directory.glob("derived/*/recall-*"):
        measured.unlink()
    with nearkit.open(directory) as db:
        yield db["c"]


@pytest.mark.parametrize(("k", "target"), [(1, 0.9), (10, 0.9), (10, 0.95), (10, None), (100, 0.9)])
@pytest.mark.usefixtures("untimed")
def test_the_first_batch_meets_its_target(collection, k, target):
    queries = embeddings(2, 1000)
    results = collection.search_batch(queries, k, recall=target, explain=True)
    assert_holds(results, queries, embeddings(1, ITEMS), k, target or 0.99)
    assert by_graph(results) > 0.8 or target is None
    assert all(hits.explain["expected_recall"] >= (target or 0.99) for hits in results)


def test_the_index_answers_the_first_query_and_measured_recall_outlasts_a_restart_and_a_rebuild(tmp_path):
    points, queries = embeddings(1, 20_000), embeddings(3, 600)
    with nearkit.open(tmp_path) as db:
        collection = db.create("c", metric="l2", dim=DIM, recall=0.9)
        collection.upsert(range(20_000), points)
        assert collection.wait()["measured_recall"] is None
        results = [collection.search(query, 7) for query in queries]
        assert not results[0].exact
        assert_holds(results, queries, points, 7, 0.9)
        eventually(lambda: collection.info()["measured_recall"])
    with nearkit.open(tmp_path) as db:
        measured = db["c"].info()["measured_recall"]
        assert 0.85 < measured <= 1 and not db["c"].search(queries[0], 7, effort=7).exact
        db["c"].delete(range(5000))
        assert db["c"].wait()["measured_recall"] == measured


def test_measured_recall_follows_a_change_within_a_few_hundred_queries(collection):
    for seed, recall, low, high in [(20, 0.5, 0.5, 0.95), (21, 0.995, 0.98, 1), (22, 0.5, 0.5, 0.95)]:
        for query in embeddings(seed, 300):
            collection.search(query, recall=recall)
        eventually(lambda: low < (collection.info()["measured_recall"] or 0) <= high)  # noqa: B023


def test_expected_recall_is_each_querys_own(collection):
    results = collection.search_batch(embeddings(23, 24), recall=0.9, explain=True)
    expected = {hits.explain["expected_recall"] for hits in results if not hits.exact}
    assert len(expected) > 5 and all(0.9 <= recall <= 1 for recall in expected)


def test_one_strict_search_does_not_stop_recall_being_measured(collection):
    collection.search(embeddings(17, 1)[0], 10, recall=1 - 1e-9)
    seeds = iter(range(18, 10**6))

    def measured():
        collection.search_batch(embeddings(next(seeds), 130), 10, recall=0.9)
        return collection.info()["measured_recall"]

    eventually(measured)
    assert collection.info()["measured_recall"] > 0.8


def test_queries_unlike_the_earlier_ones(collection):
    points, rng = embeddings(1, ITEMS), np.random.default_rng(4)
    collection.search_batch(points[:1000], 10, recall=0.9)
    for queries in (
        embeddings(5, 600),
        3 * embeddings(6, 600),
        rng.normal(0, 9, (600, DIM)).astype(np.float32),
    ):
        assert_holds(collection.search_batch(queries, 10, recall=0.9), queries, points, 10, 0.9)
    queries = 40 + embeddings(7, 60)
    assert_holds([collection.search(query, 10, recall=0.9) for query in queries], queries, points, 10, 0.9)


def test_filters_near_and_far(collection):
    points, queries = embeddings(1, ITEMS), embeddings(8, 1200)
    queries = queries[queries[:, 0] > 0]
    for condition, rows in [
        ({"n": {"$lt": 28_000}}, points[:28_000]),
        ({"x": {"$lt": 0}}, points[points[:, 0] < 0]),
    ]:
        assert_holds(
            collection.search_batch(queries, 10, recall=0.9, filter=condition), queries, rows, 10, 0.9
        )


def test_a_radius_that_holds_thousands(collection):
    queries = embeddings(9, 130) / 2
    true = true_distances(queries, embeddings(1, ITEMS))
    for count in (30, 3000):
        radius = float(np.median(np.sort(true, axis=1)[:, count]))
        results = collection.search_batch(queries, radius=radius, recall=0.95)
        inside = np.minimum((true <= radius).sum(axis=1), 10_000)
        assert np.mean([len(ids) / n for ids, n in zip(results.ids, inside, strict=True) if n]) >= 0.94


@pytest.mark.usefixtures("untimed")
def test_a_small_radius_is_served_by_the_graph_whatever_the_cap_on_hits(collection):
    queries = embeddings(9, 1000)
    true = true_distances(queries, embeddings(1, ITEMS))
    radius = float(np.median(np.partition(true, 5, axis=1)[:, 5]))
    results = collection.search_batch(queries, radius=radius, recall=0.9)
    inside = (true <= radius).sum(axis=1)
    assert np.mean([len(ids) / n for ids, n in zip(results.ids, inside, strict=True) if n]) >= 0.88
    assert by_graph(results) > 0.5


def test_no_walk_is_tried_that_would_cover_the_whole_graph(collection, monkeypatch):
    queries = embeddings(9, 130)
    assert collection.search(queries[0], effort=100_000, explain=True).explain["plan"] == "flat"
    walks = []
    monkeypatch.setattr(Graph, "search", lambda *arguments: walks.append(arguments))
    assert not by_graph(collection.search_batch(queries, 100, filter={"n": {"$lt": 600}}))
    assert not walks


def test_dot_with_norms_spread_over_four_decades(db):
    rng, queries = np.random.default_rng(10), embeddings(11, 500)
    points = embeddings(12, 15_000)
    points *= 10 ** rng.uniform(-2, 2, (15_000, 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    collection = db.create("c", metric="dot", dim=DIM, recall=0.95)
    collection.upsert(range(15_000), points)
    collection.wait()
    assert_holds(collection.search_batch(queries), queries, points, 10, 0.95, "dot")
    assert_holds(collection.search_batch(queries, effort=200), queries, points, 10, 0.95, "dot")


@pytest.mark.parametrize(("dim", "shift"), [(20, 0), (20, 30), (32, 1e5)])
def test_many_hits_under_dot_for_short_vectors_and_those_that_no_code_serves(db, dim, shift):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(6024, 6)) @ rng.normal(size=(6, dim)) + shift).astype(np.float32)
    points, queries = values[:6000], values[6000:]
    collection = db.create("c", metric="dot", dim=dim)
    collection.upsert(range(6000), points)
    assert collection.wait()["active_index"] == "hnsw" or shift == 1e5
    true = np.argsort(true_distances(queries, points, "dot"))[:, :100]
    found = collection.search_batch(queries, 100).ids
    assert np.mean([np.isin(best, ids) for best, ids in zip(true, found, strict=True)]) >= 0.98


@pytest.mark.parametrize("index", ["hnsw", "lsh"])
def test_data_that_drifts(db, index):
    points, queries = embeddings(13, 21_000), 50 * embeddings(14, 300) + 300
    points[1000:] = 50 * points[1000:] + 300
    collection = db.create("c", metric="l2", dim=DIM, index=index, recall=0.9)
    for first, last in [(0, 1000), (1000, 1400), (1400, 3000), (3000, 15_000), (15_000, 21_000)]:
        collection.upsert(range(first, last), points[first:last])
        assert_holds(collection.search_batch(queries), queries, points[:last], 10, 0.9)
        collection.wait()
    assert_holds(collection.search_batch(queries), queries, points, 10, 0.9)
    if index == "hnsw":
        assert_holds(collection.search_batch(queries, effort=60), queries, points, 10, 0.9)


def test_the_target_holds_through_deletes_and_memory_comes_back(db):
    points, queries = embeddings(15, 16_000), embeddings(16, 300)
    collection = db.create("c", metric="l2", dim=DIM, recall=0.9)
    collection.upsert(range(16_000), points)
    full = collection.wait()
    for left in (14_000, 12_000, 9000, 4000):
        collection.delete(range(left, 16_000))
        assert_holds(collection.search_batch(queries), queries, points[:left], 10, 0.9)
        info = collection.wait()
    assert (
        info["memory_bytes"] < 0.33 * full["memory_bytes"] and info["disk_bytes"] < 0.36 * full["disk_bytes"]
    )
    assert collection.search_batch(points[:4000], 1, effort=100).ids == pytest.approx(
        np.arange(4000)[:, None]
    )


def curve_of(queries, factor, seed=0):
    """Of an index that misses `factor` times what its evidence promises."""
    needed = np.random.default_rng(seed).random((queries, 10, 1))
    curve = Curve()
    curve.add(np.arange(queries, dtype=np.uint64), (needed < factor * 10.0 ** -np.array(RUNGS)).mean(axis=1))
    return curve


@pytest.mark.parametrize("evidence", [1.0, 1.5, 2.0])
def test_a_curve_raises_the_threshold_as_far_as_needed_and_never_lowers_it(evidence):
    assert Curve().threshold(evidence) == curve_of(1000, 0.1).threshold(evidence) == evidence
    assert curve_of(1000, 4).threshold(evidence) == pytest.approx(evidence + np.log10(4), abs=0.15)


def test_a_curve_gives_no_threshold_for_a_target_that_no_rung_meets():
    assert curve_of(1000, 500).threshold(2.0) is None and Curve().threshold(RUNGS[-1] + 0.1) is None


def test_a_repeated_query_counts_once():
    curve = curve_of(300, 0.1)
    for _ in range(100):
        curve.add(np.array([7], np.uint64), np.full((1, len(RUNGS)), 0.5))
    assert curve.threshold(2.0) == 2.0
