"""Collections with named fields, against a dictionary of their items and a brute force."""

import shutil

import numpy as np
import pytest

import nearkit
from nearkit import limits
from nearkit.engine.check import check_directory
from nearkit.engine.segment.field import Field
from nearkit_client import Conflict, Invalid, ItemNotFound
from tests.support import oracle
from tests.support.servers import eventually

FIELDS = {
    "dense": {"metric": "l2", "dim": 5, "dtype": "float64"},
    "point": {"metric": "l1", "dim": 2, "index": "vp_tree"},
    "word": {"metric": "levenshtein"},
}
SHARES = {"dense": 1.0, "point": 0.5, "word": 0.1}  # of the items that have each


def plain(value):
    return {name: part.tolist() if isinstance(part, np.ndarray) else part for name, part in value.items()}


class Model:
    """Values lie on a small grid, so that most distances tie."""

    def __init__(self, collection, seed=0):
        self.collection, self.rng = collection, np.random.default_rng(seed)
        self.fields, self.values, self.payloads = dict(FIELDS), {}, {}

    def value(self, name):
        if dim := self.fields[name].get("dim"):
            return self.rng.integers(4, size=dim).astype(float).tolist()
        return "".join(self.rng.choice(list("abc"), self.rng.integers(4)))  # even the empty string

    def maybe(self, name):
        return self.value(name) if self.rng.random() < SHARES[name] else None

    def some_ids(self, count):
        return [n if n % 7 else f"s{n}" for n in self.rng.choice(400, count, replace=False).tolist()]

    def in_some_form(self, rows, names):
        return {name: [row[name] for row in rows] for name in names} if self.rng.random() < 0.5 else rows

    def upsert(self, count):
        ids = self.some_ids(count)
        rows = [{name: self.maybe(name) for name in self.fields} for _ in ids]
        payloads = [{"tag": int(self.rng.integers(5))} for _ in ids]
        assert self.collection.upsert(ids, self.in_some_form(rows, self.fields), payloads) == count
        for id, row, payload in zip(ids, rows, payloads, strict=True):
            self.values[id] = {name: value for name, value in row.items() if value is not None}
            self.payloads[id] = payload

    def update(self, count):
        ids, name = self.some_ids(count), str(self.rng.choice(list(self.fields)))
        rows = [{name: self.value(name) if self.rng.random() < 0.7 else None} for _ in ids]
        changes = {"tag": 2} if self.rng.random() < 0.5 else None
        due = [id for id in ids if id in self.values and self.payloads[id]["tag"] > 0]
        given = self.in_some_form(rows, [name])
        assert self.collection.update(ids, given, filter={"tag": {"$gt": 0}}, set=changes) == len(due)
        for id, row in zip(ids, rows, strict=True):
            if id in due:
                self.values[id] = {
                    key: part for key, part in (self.values[id] | row).items() if part is not None
                }
                self.payloads[id] |= changes or {}

    def delete(self, count):
        self.collection.delete(ids := self.some_ids(count))
        for id in ids:
            self.values.pop(id, None)

    def add_again(self, name, settings):
        self.collection.patch(fields={name: None})
        self.collection.patch(fields={name: settings})
        self.fields[name] = settings
        for value in self.values.values():
            value.pop(name, None)

    def having(self, name, least_tag=0):
        return [
            id for id, own in self.values.items() if name in own and self.payloads[id]["tag"] >= least_tag
        ]

    def true(self, name, query, ids):
        values = [self.values[id][name] for id in ids]
        return oracle.distances(self.fields[name]["metric"], query, values) if ids else []

    def check(self, collection=None):
        collection = collection or self.collection
        found = {
            item.id: (plain(item.value), item.payload)
            for item in collection.items(include=["value", "payload"])
        }
        assert found == {id: (value, self.payloads[id]) for id, value in self.values.items()}
        counts = {name: own["count"] for name, own in collection.info()["fields"].items()}
        assert counts == {name: len(self.having(name)) for name in self.fields}
        for name in self.fields:
            for least_tag in (0, 3):
                ids, query = self.having(name, least_tag), self.value(name)
                options = {
                    "k": 12,
                    "filter": {"tag": {"$gte": least_tag}} if least_tag else None,
                    "exact": True,
                }
                hits = collection.search({name: query}, **options)
                oracle.assert_exact(hits.ids, hits.distances, ids, self.true(name, query, ids), 12)
                if ids:
                    own, *others = ids
                    hits = collection.search(id=own, using=name, **options)
                    true = self.true(name, self.values[own][name], others)
                    oracle.assert_exact(hits.ids, hits.distances, others, true, 12)


@pytest.fixture
def model(db):
    made = Model(db.create("c", fields=FIELDS))
    made.upsert(200)
    return made


def test_fields_agree_with_a_brute_force_through_writes_and_drops(db, model):
    for turn in range(6):
        model.upsert(60)
        model.update(40)
        model.delete(30)
        if turn == 2:
            model.add_again("point", {"metric": "l2", "dim": 3})
        if turn == 4:
            model.add_again("dense", FIELDS["dense"])
        model.check()
        if turn % 2:
            model.collection.wait()  # by now it has been compacted
    model.check()


@pytest.mark.parametrize("keeps_derived", [True, False])
def test_a_dropped_field_stays_dropped_after_a_restart_and_in_a_backup(tmp_path, keeps_derived):
    with nearkit.open(tmp_path / "data") as db:
        model = Model(db.create("c", fields=FIELDS), 1)
        model.upsert(300)
        model.collection.wait()
        model.add_again("dense", FIELDS["dense"])
        model.update(50)
        model.collection.wait()
        assert not list(tmp_path.glob("data/derived/c/*/field-0"))
        model.add_again("word", FIELDS["word"])
        model.upsert(20)
    assert [verdict.state for verdict in check_directory(tmp_path / "data")] == ["sound"]
    if not keeps_derived:
        (tmp_path / "data/derived/c/snapshot").unlink()
    with nearkit.open(tmp_path / "data") as db:
        model.check(db["c"])
        db["c"].backup(tmp_path / "backup")
        model.check(db.restore("copy", tmp_path / "backup"))


def test_a_snapshot_from_before_a_field_was_added_is_sound(tmp_path):
    derived = tmp_path / "data/derived"
    with nearkit.open(tmp_path / "data") as db:
        collection = db.create("c", fields={"point": {"metric": "l2", "dim": 1}})
        collection.upsert(range(2000), {"point": np.arange(2000.0)[:, None]})
        collection.wait()
    shutil.copytree(derived, tmp_path / "older")
    with nearkit.open(tmp_path / "data") as db:
        db["c"].patch(fields={"later": {"metric": "levenshtein"}})
        db["c"].update([7], {"later": ["pump"]})
    shutil.rmtree(derived)
    files = sorted(shutil.move(tmp_path / "older", derived).rglob("*"))
    assert derived / "c/snapshot" in files
    assert [verdict.state for verdict in check_directory(tmp_path / "data")] == ["sound"]
    assert sorted(derived.rglob("*")) == files


def test_dropping_a_field_frees_its_disk(db):
    docs = db.create("c", fields={"old": {"metric": "l2", "dim": 500}, "new": {"metric": "l2", "dim": 1}})
    docs.upsert(range(1500), {"old": np.ones((1500, 500)), "new": np.arange(1500.0)[:, None]})
    docs.update(range(0, 1500, 3), set={"a": 1})
    before = docs.wait()["disk_bytes"]
    docs.patch(fields={"old": None})
    assert docs.wait()["disk_bytes"] < 0.1 * before
    assert [item.value["new"][0] for item in docs.items(include=["value"])] == list(range(1500))


def test_each_field_has_an_index_over_only_its_own_values(tmp_path):
    rng, count = np.random.default_rng(0), 3000
    vectors, having = rng.normal(size=(count, 20)).astype(np.float32), range(0, count, 4)
    own = {"metric": "l2", "dim": 20, "index": "hnsw"}
    with nearkit.open(tmp_path) as db:
        docs = db.create("c", fields={"all": own, "some": own})
        docs.upsert(
            range(count), {"all": vectors, "some": [None if n % 4 else row for n, row in enumerate(vectors)]}
        )
        fields = docs.wait()["fields"]
        assert fields["some"]["memory_bytes"] < 0.4 * fields["all"]["memory_bytes"]
        found = docs.search_batch({"some": vectors[1:80:4]}, effort=64, explain=True)
        true = [oracle.distances("l2", query, vectors[having]) for query in vectors[1:80:4]]
        assert (
            np.mean(
                [oracle.recall(hits.distances - 1e-6, row, 10) for hits, row in zip(found, true, strict=True)]
            )
            > 0.95
        )
        assert {hits.explain["plan"] for hits in found} == {"hnsw"}
        assert not (np.concatenate(found.ids) % 4).any()
        assert docs.search({"some": vectors[1]}, exact=True, explain=True).explain["distances"] <= len(having)
        eventually(
            lambda: docs.search({"all": vectors[0]}) and docs.info()["fields"]["all"]["measured_recall"]
        )
        assert docs.info()["fields"]["some"]["measured_recall"] is None
        assert docs.patch(fields={"all": {"index": "flat", "recall": 0.9}})["fields"]["all"]["recall"] == 0.9
        docs.wait()
    with nearkit.open(tmp_path) as db:
        info = db["c"].info()
        assert not info["pending"] and not info["building"]
        assert [own["index_info"] != {} for own in info["fields"].values()] == [False, True]


def test_a_field_whose_index_fails_holds_up_no_other(db, monkeypatch):
    def build(field, *given):
        if field.space.name == "l1":
            raise MemoryError
        return built(field, *given)

    built, values = Field.build_index, np.random.default_rng(0).random((600, 2))
    monkeypatch.setattr(Field, "build_index", build)
    docs = db.create(
        "c", fields={name: {"metric": name, "dim": 2, "index": "vp_tree"} for name in ("l1", "l2")}
    )
    docs.upsert(range(600), {"l1": values, "l2": values})
    eventually(lambda: docs.info()["error"])
    states = [(own["error"], own["pending"]) for own in docs.info()["fields"].values()]
    assert states == [("rebuilding failed: MemoryError", 600), (None, 0)]
    assert docs.search({"l1": values[7]}, 1)[0].id == 7
    monkeypatch.undo()
    eventually(lambda: not (info := docs.info())["error"] and not info["fields"]["l1"]["error"])


def test_options_work_in_one_field(db, model):
    docs, ids, query = model.collection, model.having("point"), [1.0, 1.0]
    ranked = oracle.nearest(ids, model.true("point", query, ids), len(ids))
    assert [(hit.id, hit.distance) for hit in docs.search(query, 7, using="point", offset=5)] == ranked[5:12]
    assert [hit.id for hit in docs.search({"point": query, "word": None}, radius=1)] == [
        id for id, distance in ranked if distance <= 1
    ]
    lacking = next(id for id in model.values if id not in ids)
    assert [
        hit.id for hit in docs.search({"point": query}, filter={"$id": {"$in": [lacking, ids[-1]]}})
    ] == ids[-1:]
    firsts = {model.payloads[id]["tag"]: id for id, _ in reversed(ranked)}
    assert {hit.group: hit.id for hit in docs.search({"point": query}, group_by="tag")} == firsts
    for queries in ({"point": np.array([query, query])}, [{"point": query}] * 2):
        assert [list(hits.ids) for hits in docs.search_batch(queries, 3)] == [
            [id for id, _ in ranked[:3]]
        ] * 2
    assert not len(docs.search_batch({"point": []}))

    spread = docs.search({"dense": [1] * 5}, 5, diverse=100, using="point", include=["value.point"])
    assert all(hit.value.keys() == {"point"} for hit in spread)
    assert len({tuple(hit.value["point"]) for hit in spread}) == 5
    [item] = docs.get(model.having("word")[:1], include=["value.word", "value.dense"])
    assert plain(item.value) == {name: model.values[item.id][name] for name in ("dense", "word")}
    predicted = docs.predict({"point": query}, "tag", k=4)
    assert [voter["id"] for voter in predicted["neighbors"]] == [id for id, _ in ranked[:4]]


def test_the_geometry_is_that_of_a_collection_of_the_one_field(model, db):
    ids, alone = model.having("point"), db.create("alone", **FIELDS["point"])
    alone.upsert(ids, [model.values[id]["point"] for id in ids], [model.payloads[id] for id in ids])
    docs, some = model.collection, {"tag": {"$lt": 4}}
    assert list(docs.neighbors(3, filter=some, using="point").pairs()) == list(
        alone.neighbors(3, filter=some).pairs()
    )
    assert docs.net(6, using="point") == alone.net(6)
    assert docs.profile(using="point")["mean_distance"] == pytest.approx(alone.profile()["mean_distance"])
    with pytest.raises(Invalid, match="using: must name a field; this collection has dense, point, word"):
        docs.profile()


def test_a_collection_without_fields_holds_payloads_and_can_gain_one(db):
    docs = db.create("c", fields={})
    docs.upsert([1, 2], payloads=[{"body": "red pump"}, {"body": "blue seal"}])
    assert [(hit.id, hit.value) for hit in docs.search(text={"body": "seal"}, include=["value"])] == [(2, {})]
    with pytest.raises(Invalid, match="this collection has no fields"):
        docs.search({"body": [1.0]})
    for _ in range(2):  # it can be repeated
        docs.patch(fields={"body": {"metric": "l2", "dim": 1}})
    assert docs.update([2, 3], {"body": [[5], [6]]}) == 1
    assert [(hit.id, hit.distance, hit.payload) for hit in docs.search({"body": [1]})] == [
        (2, 4, {"body": "blue seal"})
    ]


def test_a_null_in_place_of_a_column_removes_the_value_of_every_item(db):
    docs = db.create("c", fields=dict.fromkeys("abc", FIELDS["word"]))
    docs.upsert([1, 2], dict.fromkeys("abc", ("x", "y")))
    assert docs.update([1, 2], {"a": None, "b": ["p", "q"]}) == 2
    assert docs.update([2], {"c": None}) == 1
    assert [item.value for item in docs.get([1, 2])] == [{"b": "p", "c": "x"}, {"b": "q"}]
    assert docs.search_batch({"a": None, "b": ["q"]}, 1)[0][0].id == 2
    with pytest.raises(Invalid, match="no field 'd'"):
        docs.update([1], {"d": None})


def test_an_update_replaces_the_one_value_of_a_plain_collection(db):
    plain = db.create("c", metric="l2", dim=1)
    plain.upsert([1, 2], [[1], [2]], [{"a": 1}, {"a": 2}])
    assert plain.update([2, 9], np.array([[7.0], [8.0]])) == 1
    assert [(hit.id, hit.distance, hit.payload) for hit in plain.search([7], 1)] == [(2, 0, {"a": 2})]
    for call in (
        lambda: plain.patch(fields={"a": {"metric": "jaccard"}}),
        lambda: plain.search(id=1, using="a"),
        lambda: plain.upsert([1], {"a": [[1]]}),
        lambda: plain.get([1], include=["value.a"]),
    ):
        with pytest.raises(Invalid, match="no named fields"):
            call()


def test_an_update_of_large_items_goes_in_pieces(db):
    docs = db.create("c", fields={"large": {"metric": "l2", "dim": 8192}, "word": FIELDS["word"]})
    vectors = np.arange(300, dtype=np.float32)[:, None].repeat(8192, 1)
    docs.upsert(range(300), {"large": vectors})
    assert docs.update(range(300), {"word": list(map(str, range(300)))}) == 300
    assert [(item.value["large"][-1], item.value["word"]) for item in docs.get(range(300))] == [
        (n, str(n)) for n in range(300)
    ]


def test_bad_input_names_its_cause_and_changes_nothing(db, model):
    docs, stored = model.collection, model.having("dense")[0]
    lacking = next(id for id in model.values if "word" not in model.values[id])
    good, many = {"metric": "l2", "dim": 2}, {f"f{n}": {"metric": "jaccard"} for n in range(limits.FIELDS)}
    before = docs.info()["fields"].keys()
    for call, cause in [
        (
            lambda: docs.upsert([1], {"dence": [[0] * 5]}),
            "values: there is no field 'dence'; .* dense, point",
        ),
        (lambda: docs.upsert([1, 2], [{}, {"pint": 1}]), r"values\[1\]: there is no field 'pint'"),
        (
            lambda: docs.upsert([1, 2], {"word": ["a", "b"], "point": [None, [1]]}),
            r"values.point\[1\]: has 1",
        ),
        (lambda: docs.upsert([1, 2], [None, {"point": [1]}]), r"values\[1\].point: has 1 numbers"),
        (lambda: docs.upsert([1, 2], {"word": ["a", "b"], "point": [None]}), "2 in word, 1 in point"),
        (lambda: docs.upsert([1], np.zeros((1, 5))), r"values\[0\]: must be an object"),
        (lambda: docs.update([stored] * 2, {"word": ["a", "b"]}), "given twice"),
        (lambda: docs.update([stored, 1], {"point": [[1, 1], [1]]}), r"values.point\[1\]"),
        (lambda: docs.update(values={"word": ["a"]}, filter={}), "needs ids"),
        (lambda: docs.search([0] * 5), "query: must be an object"),
        (lambda: docs.search({"dense": [0]}), "query.dense: has 1 numbers"),
        (lambda: docs.search({"dense": None}), "query: has no value in any field"),
        (lambda: docs.search(id=stored), "using: must name a field"),
        (lambda: docs.search(id=lacking, using="word"), "has no value in word"),
        (lambda: docs.search({"word": "a"}, using="wort"), "using: there is no field 'wort'"),
        (lambda: docs.search_batch({"word": ["a", None]}), r"queries\[1\]: has no word"),
        (lambda: docs.scroll(include=["value.wort"]), "include: there is no field 'wort'"),
        (lambda: docs.patch(index="flat"), "index: each field has its own"),
        (lambda: docs.patch(fields={"new": good, "wort": None}), "there is no field 'wort'"),
        (lambda: docs.patch(fields={"wort": {"index": "flat"}}), "To add it, give its metric"),
        (lambda: docs.patch(fields={"dense": {"dim": 6}}), "fields.dense.dim: is 5, and can't be changed"),
        (lambda: docs.patch(fields={"word": None, "point": {"index": "x"}}), "fields.point.index: 'x' is"),
        (lambda: docs.patch(fields=many), "fields: .*at most 16"),
        (lambda: db.create("d", fields=many | {"a": good}), "fields: .*at most 16"),
        (lambda: db.create("d", fields={"a": good}, metric="l2"), "metric: does not go with fields"),
        (lambda: db.create("d", fields={"a": {"metric": "l2"}}), "fields.a.dim: l2 needs it"),
        (lambda: db.create("d", fields={"a": good | {"dims": 1}}), "fields.a.dims: unknown field; use `dim`"),
        (lambda: db.create("d", fields={"a.b": good}), "a field's name has letters"),
        (lambda: db.create("d", fields=dict.fromkeys(["dtype", "shape", "data"], good)), "packed array"),
    ]:
        with pytest.raises(Invalid, match=cause):
            call()
    with pytest.raises(ItemNotFound):
        docs.search(id="nowhere", using="word")
    assert docs.info()["fields"].keys() == before and "d" not in db
    model.check()


def test_creating_again_compares_each_field(db, model):
    db.create("c", fields=FIELDS | {"point": {"metric": "l1", "dim": 2}})
    for fields, cause in [
        (FIELDS | {"word": {"metric": "jaccard"}}, "fields.word.metric 'levenshtein', not 'jaccard'"),
        (FIELDS | {"word": {"metric": "levenshtein", "index": "flat"}}, "fields.word.index"),
        ({}, r"fields \['dense', 'point', 'word'\], not \[\]"),
    ]:
        with pytest.raises(Conflict, match=cause):
            db.create("c", fields=fields)
