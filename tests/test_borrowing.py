"""The exact scan on the graph's codes: true bounds, and when it takes codes of its own."""

import threading
import time

import numpy as np
import pytest

import nearkit
from nearkit.indexes.borrower import Borrower
from nearkit.indexes.graph import fitting
from nearkit.indexes.graph.web import BYTES, NIBBLES
from nearkit.indexes.registry import new_index
from tests import oracle
from tests.bare import BUILD, encode, everything, lower_bounds, search, space_of
from tests.test_flat import SHAPES
from tests.test_graph import clustered

COUNT, DIM = 6000, 256
OWN_CODES = COUNT * DIM  # bytes; the graph and the ids take less


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("code", [(BYTES, 64), (NIBBLES, 128)], ids=["bytes", "nibbles"])
def test_bounds_are_true(monkeypatch, code, metric, shape):
    monkeypatch.setattr(fitting, "_shapes", lambda dim: [[code]])
    monkeypatch.setattr(fitting, "_USABLE", 0)
    rng = np.random.default_rng(0)
    for dim, dtype in [(24, "float32"), (61, "float64"), (130, "float32")]:
        space, normal = space_of(metric, dim=dim, dtype=dtype), rng.normal(size=(203, dim))
        normal[:, -3:] = 0
        points = SHAPES[shape](rng, normal)
        # After the fit: pairs of near items that are clipped, or far off where the codes don't look.
        scale = np.abs(points).max() / 1e3
        points[150:160] = points[150] * 2 + scale * normal[150:160]
        points[160:170, -1] = min(1e9 * scale, 1e15)
        points = points.astype(dtype)
        graph, values = new_index("hnsw", space), encode(space, points)
        for last in (150, 203):
            graph.extend(values.span(0, last), everything(values), BUILD)
        queries, (bounds, rows, count) = np.array([0, 1, 150, 160, 2, 3, 151, 161]), graph.sketched()
        assert count == 203
        found = lower_bounds(bounds, values.take(queries), rows[:count])
        for query, bound in zip(queries, found, strict=True):
            true = oracle.distances(metric, points[query], points)
            true = np.sqrt(2 * true) if metric == "cosine" else true
            assert (bound <= true).all()
            if shape == "plain" and query < 150:
                assert np.median(bound) > 0.55 * np.median(true)


@pytest.fixture
def points():
    return clustered(np.random.default_rng(1), COUNT, DIM)


def loaded(db, points, metric="l2", **settings):
    collection = db.create("c", metric=metric, dim=points.shape[1], **settings)
    collection.upsert(range(len(points)), points, [{"odd": i % 2} for i in range(len(points))])
    collection.wait()
    return collection


def has_own_codes(collection):
    return collection.wait()["memory_bytes"] > OWN_CODES + 128 * collection.count()


def assert_exact(collection, points, ids, metric="l2", queries=3, **options):
    found = collection.search_batch(points[:queries] * 1.01, exact=True, **options)
    for query, hits in zip(points[:queries] * 1.01, found, strict=True):
        oracle.assert_exact(
            hits.ids, hits.distances, list(ids), oracle.distances(metric, query, points[ids]), 10
        )


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_plain_searches_need_no_second_set_of_codes(tmp_path, points, metric):
    for start in range(2):
        with nearkit.open(tmp_path) as db:
            collection = db["c"] if start else loaded(db, points, metric)
            for first in range(0, 400, 20):
                collection.search_batch(points[first : first + 20] * 1.01)
            assert_exact(collection, points, range(COUNT), metric)
            assert collection.search(points[0], exact=True, explain=True).explain["distances"] < COUNT / 20
            assert not has_own_codes(collection)


@pytest.mark.parametrize("options", [{"exact": True}, {"recall": 1}, {"filter": {"odd": 1}}])
def test_exact_or_filtered_searches_bring_them(db, points, options):
    collection = loaded(db, points)
    collection.search_batch(points[:100], **options)
    assert has_own_codes(collection) and collection.info()["active_index"] == "hnsw"
    assert_exact(collection, points, range(1, COUNT, 2), filter={"odd": 1})


def test_a_rare_exact_query_does_not(db, points):
    collection = loaded(db, points)
    for _ in range(5):
        collection.search_batch(points[:20], exact=True)
        collection.search_batch(points[:5000], effort=10)
    assert not has_own_codes(collection)


def test_they_outlast_growth_compaction_and_a_restart(tmp_path, points):
    with nearkit.open(tmp_path) as db:
        collection = loaded(db, points[:2500])
        collection.search_batch(points[:100], exact=True)
        collection.wait()
        collection.upsert(range(COUNT), points)
        assert has_own_codes(collection)
        collection.upsert(range(1500), points[:1500])
        assert has_own_codes(collection)
    with nearkit.open(tmp_path) as db:
        assert has_own_codes(db["c"])
        assert_exact(db["c"], points, range(COUNT))


def test_a_long_tail_asks_for_them(points):
    space = space_of("l2", dim=DIM)
    graph, values = new_index("hnsw", space), encode(space, points)
    graph.extend(values.span(0, 3000), everything(values), BUILD)
    scan = Borrower(graph, values)
    borrowed = search(scan, values, values.span(2950, 3050), 5)
    assert scan.wants_sketch
    scan.extend(values, everything(values), BUILD)
    own = search(scan, values, values.span(2950, 3050), 5)
    assert np.array_equal(own.slots, borrowed.slots) and own.evaluated.max() < 100 < borrowed.evaluated.min()


def test_loose_bounds_bring_them(db, points):
    collection = loaded(db, points)
    assert not has_own_codes(collection)
    # Far off the data's sheet, so that the codes see little of any distance.
    collection.search_batch(points[:100] + 30 * np.random.default_rng(2).normal(size=(100, DIM)))
    assert has_own_codes(collection)


def test_a_search_during_the_first_build_brings_a_sketch(db, points, monkeypatch):
    started, go_on, fit = threading.Event(), threading.Event(), fitting._best_codes

    def held(*arguments):
        started.set()
        go_on.wait(60)
        return fit(*arguments)

    monkeypatch.setattr(fitting, "_best_codes", held)
    collection = db.create("c", metric="l2", dim=DIM)
    collection.upsert(range(COUNT), points)
    assert started.wait(60) and collection.info()["memory_bytes"] < OWN_CODES
    assert_exact(collection, points, range(COUNT))
    deadline = time.monotonic() + 60
    while collection.info()["memory_bytes"] < OWN_CODES:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    go_on.set()
    assert not has_own_codes(collection)


def test_dot_never_borrows(db, points):
    assert has_own_codes(loaded(db, points, "dot"))


def test_borrowing_follows_inserts_deletes_and_a_change_of_index(db, points):
    collection = loaded(db, points[:5500])
    points[5500:] = points[:500] * 1.0101
    collection.upsert(range(5500, COUNT), points[5500:])
    assert_exact(collection, points, range(COUNT))
    assert not has_own_codes(collection)
    assert_exact(collection, points, range(COUNT))
    collection.delete(range(100, 1200))
    left = [*range(100), *range(1200, COUNT)]
    assert not has_own_codes(collection)
    assert_exact(collection, points, left)
    for index in ("flat", "hnsw", "vp_tree"):
        collection.patch(index=index)
        assert (collection.wait()["memory_bytes"] > DIM * len(left) + 32) == (index != "hnsw")
        assert_exact(collection, points, left)
