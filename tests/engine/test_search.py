"""What a search promises, whatever the index."""

import numpy as np
import pytest

from nearkit import limits
from nearkit_client.errors import Invalid, ItemNotFound, TooLarge
from tests.support import oracle

INDEXES = ["flat", "hnsw", "vp_tree", "lsh"]


def loaded(db, points, payloads=None, **settings):
    collection = db.create("c", **{"metric": "l2", "dim": np.shape(points)[1]} | settings)
    collection.upsert(range(len(points)), points, payloads)
    collection.wait()
    return collection


def ids_of(hits):
    return [hit.id for hit in hits]


@pytest.mark.parametrize("index", INDEXES)
def test_the_ten_that_remain(db, index):
    points = np.random.default_rng(0).normal(size=(1000, 32)).astype(np.float32)
    collection, order = loaded(db, points, index=index), np.argsort(oracle.distances("l2", points[0], points))
    collection.delete(order[:990])
    for options in ({}, {"effort": 10}):
        assert ids_of(collection.search(points[0], k=10, **options)) == order[990:].tolist()


@pytest.mark.parametrize("index", INDEXES)
def test_fewer_items_than_k(db, index):
    collection = db.create("c", metric="l2", dim=2, index=index)
    for count in range(4):
        for options in ({}, {"effort": 5}, {"radius": 100}, {"offset": 0, "group_by": "n"}):
            hits = collection.search([0, 0], k=10, **options)
            assert [(hit.id, hit.distance) for hit in hits] == [(i, 5.0 * i) for i in range(count)]
        collection.upsert([count], [[3 * count, 4 * count]], [{"n": count}])
        collection.wait()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"k": 10**12}, "k"),
        ({"k": 0}, "k"),
        ({"k": -1}, "k"),
        ({"k": 10, "offset": 9995}, "offset"),
        ({"exact": True, "recall": 0.9}, "at most one"),
        ({"recall": 1.5}, "recall"),
        ({"group_size": 2}, "group_by"),
        ({"group_by": "n", "group_size": 1001}, "group_size"),
        ({"include": ["vector"]}, "include"),
        ({"filter": {"n": {"$gte ": 1}}}, "gte"),
        ({"filter": {"$or": []}}, "or"),
    ],
)
def test_bad_searches_name_their_cause(db, options, named):
    with pytest.raises(Invalid, match=named):
        loaded(db, [[0, 0]]).search([0, 0], **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dot_reports_zero_without_a_sign(db, dtype):
    hits = loaded(db, [[0, 1], [0, -1], [0, 0]], metric="dot", dtype=dtype).search([1, 0])
    assert repr([*hits.distances.tolist(), float(db.distance([1, 0], [0, 1], metric="dot"))]) == repr(
        [0.0] * 4
    )


@pytest.mark.parametrize("set_distance", ["maxsim", "chamfer"])
def test_dot_between_sets_reports_zero_without_a_sign(db, set_distance):
    assert repr(float(db.distance([[1, 0]], [[0, 1]], metric="dot", set_distance=set_distance))) == "0.0"


def test_epsilon_is_refused_under_dot(db):
    with pytest.raises(Invalid, match="epsilon"):
        loaded(db, [[0, 1]], metric="dot").search([0, 1], epsilon=0.1)


def test_a_radius_includes_its_edge_and_says_when_it_is_cut(db):
    collection = loaded(db, [[3, 4], [5, 0], [5, 1], [0, 1]])
    hits = collection.search([0, 0], radius=5)
    assert ids_of(hits) == [3, 0, 1] and hits.truncated is False
    assert collection.search([0, 0], radius=5, k=3).truncated is False
    assert collection.search([0, 0], radius=5, k=2).truncated is True
    assert ids_of(collection.search([0, 0], radius=5, k=1, offset=2)) == [1]
    assert not collection.search([0, 0], radius=-1)


def test_map_coordinates_keep_their_precision(db):
    hits = loaded(db, [[448251.3, 5411932.2]]).search([448251.3, 5411932.0])
    assert hits[0].distance == pytest.approx(0.2, abs=1e-8)


def test_cosine_keeps_the_value_and_its_round_numbers(db):
    collection = loaded(db, [[3, 4], [-4, 3], [-9, -12], [3e-200, 4e-200]], metric="cosine")
    assert collection.get([0])[0].value.tolist() == [3, 4]
    assert [(hit.id, hit.distance) for hit in collection.search([6, 8])] == [(0, 0), (3, 0), (1, 1), (2, 2)]
    assert ids_of(collection.search([6, 8], radius=1)) == [0, 3, 1]
    with pytest.raises(Invalid, match=r"query.*zero"):
        collection.search([0, 0])


def test_ties_go_to_the_lowest_ids_with_integers_first(db):
    ids = ["b", 7, "7", -(2**63), "", "é", 2**63 - 1, "a", 0]
    collection = db.create("c", metric="l2", dim=1)
    collection.upsert(ids, [[1]] * len(ids))
    for k in range(1, len(ids) + 1):
        assert ids_of(collection.search([0], k=k)) == sorted(ids, key=oracle.id_order)[:k]


def test_a_stored_item_is_left_out_of_its_own_hits(db):
    collection = loaded(db, [[0], [0], [0], [1]])
    assert [ids_of(hits) for hits in collection.search_batch(ids=[2, 3, 0], k=1)] == [[0], [0], [1]]
    assert ids_of(collection.search(id=0)) == [1, 2, 3]
    with pytest.raises(ItemNotFound, match="'0'"):
        collection.search(id="0")


def test_pages_follow_on(db):
    points = np.random.default_rng(1).integers(4, size=(300, 3))
    collection = loaded(db, points)
    pages = [
        hit.id for offset in range(0, 320, 40) for hit in collection.search([1, 1, 1], 40, offset=offset)
    ]
    assert pages == [i for i, _ in oracle.nearest(range(300), oracle.distances("l2", [1, 1, 1], points), 300)]


def test_include_takes_payload_paths(db):
    collection = loaded(db, [[1, 2]], [{"title": "t", "meta": {"a": 1, "b": 2}}])
    hit = collection.search([0, 0], include=["payload.meta.b", "payload.absent", "value"])[0]
    assert hit.payload == {"meta": {"b": 2}} and hit.value.tolist() == [1, 2]
    assert collection.search([0, 0], include=[])[0].payload is None


@pytest.mark.parametrize(("k", "size", "offset"), [(1, 1, 0), (5, 3, 0), (4, 2, 3), (20, 400, 0)])
@pytest.mark.parametrize("by_id", [False, True])
def test_groups_equal_brute_force(db, k, size, offset, by_id):
    rng = np.random.default_rng(2)
    points = rng.normal(size=(1500, 2))
    # One group crowds the query, so that the others take further rounds.
    groups = [
        None if i % 50 == 1 else 0 if np.hypot(*p) < 1 else int(rng.integers(1, 12))
        for i, p in enumerate(points)
    ]
    points[0] = 0
    collection = loaded(db, points, [{} if group is None else {"doc": {"n": group}} for group in groups])
    expected = {}
    for i, _ in oracle.nearest(range(1500), oracle.distances("l2", [0, 0], points), 1500)[by_id:]:
        expected.setdefault(groups[i], []).append(i)
    chosen = [i for members in list(expected.values())[offset : offset + k] for i in members[:size]]
    query = {"id": 0} if by_id else {"query": [0, 0]}
    hits = collection.search(**query, k=k, group_by="doc.n", group_size=size, offset=offset)
    assert ids_of(hits) == sorted(chosen, key=lambda i: np.hypot(*points[i]))
    assert [hit.group for hit in hits] == [groups[i] for i in ids_of(hits)]


@pytest.mark.parametrize("index", INDEXES)
def test_a_rare_filter_far_from_the_query(db, index):
    points = np.random.default_rng(3).normal(size=(6000, 32)).astype(np.float32)
    points[::500] += 10
    collection = loaded(db, points, [{"rare": i % 500 == 0} for i in range(6000)], index=index)
    hits = collection.search(points[1], k=10, filter={"rare": True})
    true = oracle.distances("l2", points[1], points[::500])
    oracle.assert_exact(ids_of(hits), [hit.distance for hit in hits], range(0, 6000, 500), true, 10)


def test_a_filtered_tree_is_exact_whichever_plan_wins(db):
    rng = np.random.default_rng(4)
    points, queries = rng.random((6000, 2)), rng.random((100, 2))  # enough for both sides to be timed
    collection = loaded(db, points, [{"x": x} for x in points[:, 0]], index="vp_tree")
    results = collection.search_batch(queries, 5, filter={"x": {"$lt": 0.3}}, explain=True)
    rows = np.flatnonzero(points[:, 0] < 0.3)
    assert {hits.explain["plan"] for hits in results} == {"vp_tree", "flat"}
    for query, ids, distances in zip(queries, results.ids, results.distances, strict=True):
        oracle.assert_exact(ids, distances, rows.tolist(), oracle.distances("l2", query, points[rows]), 5)


def test_an_empty_batch(db):
    assert len(loaded(db, [[0, 0]]).search_batch([])) == 0


@pytest.mark.parametrize(
    ("settings", "dim", "expected"),
    [
        ({}, 2, "vp_tree"),
        ({}, 16, "flat"),
        ({"recall": 0.9}, 16, "hnsw"),
        ({}, 17, "hnsw"),
        ({"metric": "dot"}, 2, "flat"),
    ],
)
def test_auto_moves_on_as_the_collection_grows(db, settings, dim, expected):
    points = np.random.default_rng(5).normal(size=(5000, dim))
    collection = loaded(db, points[:500], **settings)
    assert collection.info()["active_index"] == "flat"
    collection.upsert(range(5000), points)
    assert collection.wait()["active_index"] == expected
    assert expected == "hnsw" or collection.search(points[0]).exact


def test_groups_of_large_payloads_are_read_once_and_bounded(db, monkeypatch):
    payloads = [{"doc": i, "text": str(i) * 500_000} for i in range(5)]
    collection, queries = loaded(db, np.eye(5), payloads), np.ones((2000, 5))
    results = collection.search_batch(queries, 5, group_by="doc", include=[])  # 5 GB of payloads are hit
    assert [hit.group for hit in results[1999]] == [0, 1, 2, 3, 4]
    monkeypatch.setattr(limits, "REPLY_BYTES", 2 << 20)
    with pytest.raises(TooLarge, match="group_by"):
        collection.search(queries[0], 5, group_by="text", include=[])


def test_options_that_equal_checked_ones_are_still_checked_for_their_type(db):
    collection = loaded(db, [[0], [1], [2]])
    assert [ids_of(collection.search([at], k=1, exact=True)) for at in range(3)] == [[0], [1], [2]]
    for options in ({"k": True, "exact": True}, {"k": 1.0, "exact": True}, {"k": 1, "exact": 1}):
        with pytest.raises(Invalid, match=r"^(k|exact): "):
            collection.search([0], **options)
