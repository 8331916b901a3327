import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from nearkit.filters import evaluation, language, matchers
from nearkit.filters.columns import Columns
from nearkit.filters.language import parse
from nearkit.filters.payloads import encode_payloads, value_at
from nearkit.filters.rows import Rows
from nearkit.kernels import bitset
from nearkit.kernels.blobs import Blobs
from nearkit.storage.ids import encode_ids
from nearkit_client.errors import Invalid
from tests.support.filter_oracle import RANGES, comparable, matches, same

KEYS = ["a", "b", "0", 'é"\n']
NUMBERS = [0, -0.0, 1, 1.0, 2, -1, 7, 7.0, 2.5, -2.5, 1e-7, 5e-324, 1e16, 10**16, 1e23, 10**23, 1.7e308]
NUMBERS += [
    sign * (base + off) for base in (2**53, 2**63, 10**40, 10**400) for off in (-1, 0, 1) for sign in (1, -1)
]
NUMBERS += [2.0**53, -(2.0**63), 2**64 - 1]
STRINGS = ["", "a", "a\0", "b", "7", "null", "é", "\uffff", "😀", 'q"\\', "\\", "]},[{", "line\nbreak"]
STRINGS += ["2020-01-01", "2020-01-02", "2020-01-", "x" * 40, "x" * 40 + '"']
STRINGS += ["2020-01-01T23:00:00-05:00", "2020-01-02 04:00", "2020-01-02T01:00:00.5Z", "2020-01-02T02h"]
IDS = [-(2**63), -1, 0, 1, 2, 3, 7, 2**53, 2**53 + 1, 2**63 - 1, *STRINGS]


@pytest.fixture(params=["lists", "bitsets"])
def either_form(request, monkeypatch):
    """Small tests would otherwise handle nearly all their matches as bitsets."""
    monkeypatch.setattr(matchers, "SLOTS_PER_TEST", 0.01 if request.param == "lists" else 128)


def rows_of(payloads, ids=None, versions=None):
    ids = encode_ids(range(len(payloads)) if ids is None else ids, str)
    rows = replace(Rows.of(Blobs.of(ids), Blobs.of(encode_payloads(payloads, str))), seq=len(payloads))
    if versions is None:
        return rows
    owners = np.zeros(len(payloads), np.int32)
    owners[versions] = np.arange(len(versions))
    return replace(rows, versions=versions, owners=owners)


def mask(columns, filter, rows):
    bits, size = evaluation.select(parse(filter).condition, columns, rows)
    found = bitset.to_mask(bits, rows.ids.length)
    assert size == found.sum() == bitset.size(bits)
    return found


def matching(filter, payloads, ids=None):
    return np.flatnonzero(mask(Columns(), filter, rows_of(payloads, ids))).tolist()


def some_value(rng, depth):
    kind = rng.randrange(7 if depth else 4)
    if kind < 4:
        return rng.choice([NUMBERS, NUMBERS[:8], STRINGS, [None, True, False]][kind])
    if kind == 4:
        return some_object(rng, depth - 1)
    part = some_object if kind == 5 else some_value
    return [part(rng, depth - 1) for _ in range(rng.randrange(4))]


def some_object(rng, depth):
    return {key: some_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(5))}


def some_path(rng):
    return ".".join(rng.choices([*KEYS, "1"], k=rng.choice([1, 1, 1, 2, 2, 3])))


def some_operators(rng, depth=2):
    def operand(name):
        if name == "$size":
            return rng.choice([0, 1, 2, 3.0])
        if name == "$regex":
            return rng.choice(["", "^a", "B", "^.$", r"\d-", "É", "x{40}", '["]', "e.b"])
        if name == "$elemMatch":
            return (
                some_operators(rng, depth - 1)
                if rng.random() < 0.5
                else some_filter(rng, depth - 1, ids=False)
            )
        if name in RANGES:
            return rng.choice(rng.choice([NUMBERS, STRINGS]))
        if name in ("$in", "$nin", "$all"):
            return [some_value(rng, rng.randrange(2)) for _ in range(rng.choice([0, 1, 2, 2, 12]))]
        if name == "$exists":
            return rng.random() < 0.5
        return some_operators(rng, depth) if name == "$not" else some_value(rng, rng.randrange(2))

    names = [*RANGES, "$eq", "$ne", "$in", "$nin", "$all", "$exists", "$not", "$size", "$regex"]
    names += ["$elemMatch"] * (3 if depth > 0 else 0)
    operators = {name: operand(name) for name in rng.sample(names, rng.choice([1, 1, 2]))}
    return operators | {"$options": "i"} if "$regex" in operators and rng.random() < 0.5 else operators


def some_filter(rng, depth=2, ids=True):
    filter = {}
    for _ in range(rng.choice([0, *[1] * 8, 2, 2])):
        key = rng.choice(["$and", "$or", "$nor", "$not"]) if depth > 0 and rng.random() < 0.3 else None
        if key == "$not":
            filter[key] = some_filter(rng, depth - 1, ids)
        elif key:
            filter[key] = [some_filter(rng, depth - 1, ids) for _ in range(rng.randint(1, 3))]
        else:
            path = "$id" if ids and rng.random() < 0.15 else some_path(rng)
            filter[path] = some_operators(rng, depth) if rng.random() < 0.7 else some_value(rng, 1)
    return filter


@pytest.mark.parametrize(("seed", "depth"), list(enumerate([0, 0, 1, 2, 3, 3])))
def test_filters_agree_with_a_plain_evaluator_as_payloads_are_added_and_updated(seed, depth, either_form):
    rng, columns = random.Random(seed), Columns()
    ids = [*IDS, *range(100, 220)]
    payloads = [some_object(rng, depth) for _ in range(2 * len(ids))]
    updated = np.arange(len(ids), dtype=np.int32)
    updated[rng.sample(range(len(ids)), 100)] = rng.sample(range(len(ids), len(payloads)), 100)
    states = [(rows_of(payloads[:n], ids[:n]), range(n)) for n in (0, 1, 40, len(ids))]
    states.append((rows_of(payloads, ids, updated), updated))
    telling = 0
    for turn in range(600):
        rows, versions = rng.choice(states[: 2 + turn // 20] + states[3:] * (turn // 50))
        filter = some_filter(rng)
        expected = [matches(filter, ids[slot], payloads[version]) for slot, version in enumerate(versions)]
        assert mask(columns, filter, rows).tolist() == expected, filter
        telling += len(set(expected)) == 2
    assert telling > 50


@pytest.mark.parametrize("values", [NUMBERS, STRINGS])
@pytest.mark.parametrize("copies", [1, 8])  # few values stay in a column's tail, and more are sorted
def test_every_pair_of_awkward_values_compares_exactly(values, copies):
    bounds, values = values, values * copies
    columns, rows = Columns(), rows_of([{"v": value} for value in values])
    for name, compare in {**RANGES, "$eq": same, "$in": same}.items():
        for bound in bounds:
            found = mask(columns, {"v": {name: [bound] if name == "$in" else bound}}, rows)
            assert found.tolist() == [compare(*comparable(value, bound)) for value in values], (name, bound)


@pytest.mark.parametrize(
    ("filter", "payloads", "expected"),
    [
        ({"a": 1, "b": 2}, [{"a": 1}, {"b": 2}, {"a": 1, "b": 2}], [2]),
        ({"n": {"$gt": 1, "$lt": 5}}, [{"n": 1}, {"n": 3}, {"n": 5}, {"n": [0, 9]}], [1, 3]),
        ({"tag": {"$ne": "x"}}, [{"tag": "x"}, {"tag": "y"}, None, {"tag": ["x", "y"]}], [1, 2]),
        ({"n": {"$in": []}}, [{"n": 1}, {"n": []}, {}], []),
        ({"n": {"$all": []}}, [{"n": 1}, {"n": []}, {}], []),
        ({"n": {"$gte": 5}}, [{"n": 7}, {"n": "7"}, {"n": [1, 7]}, {"n": True}], [0, 2]),
        ({"n": {"$gte": "5"}}, [{"n": 7}, {"n": "7"}, {"n": [1, "7"]}], [1, 2]),
        ({"n": 1}, [{"n": True}, {"n": 1.0}, {"n": "1"}, {"n": [[1]]}], [1]),
        ({"n": None}, [{"n": None}, {}, {"n": []}, {"n": [None]}, {"n": 0}], [0, 1, 3]),
        ({"n": {"$exists": True}}, [{"n": None}, {}, {"n": []}, {"n": {}}], [0, 2, 3]),
        ({"a.b": 1}, [{"a": {"b": 1}}, {"a": [{"b": 2}, {"b": 1}]}, {"x": {"a": {"b": 1}}}], [0, 1]),
        ({"a.1": "y"}, [{"a": ["x", "y"]}, {"a": ["y"]}, {"a": {"1": "y"}}], [0, 2]),
        ({"a.b": None}, [{"a": []}, {"a": [1, 2]}, {"a": [{}]}, {"a": 1}, {"a": [[{}]]}, {}], [2, 3, 5]),
        ({"a.b": {"$exists": False}}, [{"a": []}, {"a": [1]}, {"a": [{}, {"b": 1}]}, {}], [0, 1, 3]),
        ({"a.0": 1}, [{"a": [[1, 2]]}, {"a": [1, 2]}, {"a": {"0": [1, 2]}}], [1, 2]),
        ({"a.2": None}, [{"a": [1, 2]}, {"a": [1, 2, None]}, {"a": {}}], [1, 2]),
        ({"a.0.b": None}, [{"a": [{"b": 1}]}, {"a": [{}]}, {"a": [1]}], [1]),
        ({"d": {"$eq": {"gte": 1}}}, [{"d": {"gte": 1}}, {"d": 1}], [0]),
        ({"must": {"$eq": [{"a": 1}]}}, [{"must": [{"a": 1}]}, {"a": 1}], [0]),
        ({"operator": "Acme", "field": "oil"}, [{"operator": "Acme", "field": "oil"}, {}], [0]),
        ({"operator": {"$eq": "=="}, "key": "a"}, [{"key": "a"}, {"operator": "==", "key": "a"}], [1]),
        ({"must": ["x"], "size": {"in": 1, "cm": 3}}, [{"must": ["x"], "size": {"in": 1, "cm": 3}}], [0]),
        ({"a": [1, 2]}, [{"a": [1.0, 2]}, {"a": [2, 1]}, {"a": [[1, 2], 3]}, {"a": [True, 2]}], [0, 2]),
        ({"a": {"x": 1, "y": 2}}, [{"a": {"y": 2, "x": 1}}, {"a": {"x": 1}}], [0]),
        ({"a": 1}, [{"text": '"a":1'}, {"ab": 1}, {"b": "a", "c": 1}], []),
        ({}, [{}, {"a": 1}], [0, 1]),
        ({"shirt": {"size": 2}}, [{"shirt": {"size": 2}}, {"shirt": [1, 2]}], [0]),
        ({"note": {"text": "x"}}, [{"note": {"text": "x"}}, {"note": "x"}], [0]),
        ({"$nor": [{"a": 1}, {"b": 1}]}, [{"a": 1}, {"b": 1}, {"a": 2}, {}], [2, 3]),
        ({"a": {"$size": 2}}, [{"a": [1, 1]}, {"a": [[1, 2]]}, {"a": "xy"}, {"a": {"b": 1, "c": 2}}], [0]),
        (
            {"n": {"$elemMatch": {"$gt": 1, "$lt": 5}}},
            [{"n": 3}, {"n": [0, 9]}, {"n": [3]}, {"n": [[3]]}],
            [2],
        ),
        (
            {"a": {"$elemMatch": {"b": 1, "c": 1}}},
            [{"a": [{"b": 1}, {"c": 1}]}, {"a": [{"b": 1, "c": 1}]}],
            [1],
        ),
        ({"a": {"$elemMatch": {"$not": {"b": 1}}}}, [{"a": [{"b": 1}]}, {"a": [{"b": 2}]}, {"a": [2]}], [1]),
        ({"a": {"$all": [{"$elemMatch": {"$lt": 2}}, 5]}}, [{"a": [1, 5]}, {"a": [2, 5]}, {"a": [1]}], [0]),
        ({"s": {"$regex": "^É", "$options": "i"}}, [{"s": "été"}, {"s": ["x", "É"]}, {"s": "eé"}], [0, 1]),
        ({"s": {"$regex": "^b.c$", "$options": "ms"}}, [{"s": "a\nb\nc\nd"}, {"s": "ab\nc"}], [0]),
        ({"s": {"$regex": "T10"}}, [{"s": "2024-03-05T10:00-05:00"}, {"s": "2024-03-05T15:00Z"}], [0]),
    ],
)
def test_meaning(filter, payloads, expected):
    assert matching(filter, payloads) == expected


def test_ids_keep_their_types():
    ids, payloads = [7, "7", 8, "a"], [None] * 4
    assert matching({"$id": 7.0}, payloads, ids) == [0]
    assert matching({"$id": {"$gt": 7.5}}, payloads, ids) == [2]
    assert matching({"$id": {"$gte": ""}}, payloads, ids) == [1, 3]
    assert matching({"$id": {"$nin": ["7", "x" * 600, 2**70, True]}}, payloads, ids) == [0, 2, 3]


def test_each_id_is_found_in_a_list():
    others = [2**63, -(2**63) - 1, 10**19 - 1, 2.5, 1e19, None, [1]]
    for place, name in enumerate(IDS):
        assert matching({"$id": {"$in": [name, *others]}}, [None] * len(IDS), IDS) == [place]


def test_a_long_list_keeps_every_kind_of_value_in_each_of_its_parts():
    listed = list(range(300_000))
    odd = {7: 2.5, 131_071: "x", 131_072: 7.5, 200_000: 2**70, 262_144: True, 299_999: [1]}
    for place, value in odd.items():
        listed[place] = value
    present = [*odd.values(), 0, 131_073, 299_998]
    payloads = [{"a": value} for value in [*present, *odd, 3.5]]
    assert matching({"a": {"$in": listed}}, payloads) == list(range(len(present)))


def nested(levels):
    return {"a": 1} if levels == 1 else {"$not": nested(levels - 1)}


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"n": {"$gte ": 1}}, r"filter.n.\$gte : unknown operator '\$gte '; did you mean \$gte"),
        ({"$or": []}, r"filter.\$or: is empty"),
        ({"$and": [{"a": 1}, 3]}, r"filter.\$and\[1\]: must be a filter"),
        ({"$and": {"a": 1}}, "must be a list of filters"),
        ({"$where": "1"}, "unknown operator"),
        ({"$gt": 1}, "needs a field"),
        ({"n": {"$gt": 1, "x": 2}}, "mixes operators"),
        ({"a": {"b": {"$gt": 1}}}, "reach inner fields by path"),
        ({"date": {"gte": 1}}, r'filter.date: .* write {"date": {"\$gte": ...}}.*"\$eq"'),
        ({"date": {"lt": 1, "format": "x"}}, r'write {"date": {"\$lt"'),
        ({"a": {"b": {"in": [1]}}}, r'write {"a.b": {"\$in"'),
        ({"n": {">=": 1}}, r'write {"n": {"\$gte"'),
        ({"n": {"$gt": 1, "lt": 2}}, r"'lt'; write \$lt"),
        ({"must": [{"key": "a", "match": {"value": 1}}]}, r'filter.must: .* write {"\$and"'),
        ({"$and": [{"should": {"key": "a", "match": 1}}]}, r'\[0\].should: .* write {"\$or"'),
        ({"$not": {"field": "y", "operator": "==", "value": 1}}, r'filter.\$not: .* write {"year"'),
        ({"operator": "AND", "conditions": [{"field": "y"}]}, "is not MongoDB's notation"),
        ({"path": ["y"], "operator": "Equal", "valueInt": 1}, r'write {"operator": {"\$eq"'),
        ({"must_not": []}, r'write {"\$nor"'),
        ({"OR": [{"a": 1}]}, r'write {"\$or"'),
        ({"bool": {"must": [], "filter": []}}, r'write {"\$and"'),
        ({"term": {"lang": "en"}}, 'write {"lang": "en"}'),
        ({"n": {"$gt": None}}, "a number or a string"),
        ({"n": {"$lt": True}}, "a number or a string"),
        ({"n": {"$in": "abc"}}, "a list of values"),
        ({"n": {"$in": [1, float("nan")]}}, r"\$in\[1\]: is nan"),
        ({"n": {"$exists": "false"}}, "true or false"),
        ({"n": {"$not": 5}}, r"use \$ne"),
        ({"n": {"$not": {}}}, "must hold operators"),
        ({"$nor": []}, r"filter.\$nor: is empty"),
        ({"a": {"$size": -1}}, "whole number"),
        ({"a": {"$size": True}}, "whole number"),
        ({"a": {"$size": {"$gt": 2}}}, "at least 3"),
        ({"a": {"$elemMatch": 1}}, r"\$elemMatch: must be a filter"),
        ({"a": {"$elemMatch": {"$id": 1}}}, "an element does not have"),
        ({"a": {"$elemMatch": {"$gt": 1, "b": 1}}}, "mixes operators"),
        ({"a": {"$elemMatch": {"b": {"$text": "x"}}}}, r"put it outside \$elemMatch"),
        ({"a": {"$regex": 1}}, "must be a string"),
        ({"a": {"$regex": "(a"}}, r"\$regex: .* missing \)"),
        ({"a": {"$regex": "(?=a)"}}, "no lookaround"),
        ({"a": {"$regex": "\ud800"}}, "surrogate"),
        ({"a": {"$regex": "a", "$options": "x"}}, "letters i, m and s"),
        ({"a": {"$options": "i"}}, r"needs a \$regex"),
        ({"a": {"$regex": r"\pL{20}"}}, "too large"),
        ({"a": {"$regex": r"\pL{1000}"}}, "too large"),
        ({"a": {"$regex": "a" * 5001}}, "too long"),
        ({"$or": [{"a": {"$regex": "a"}}] * (language.MOST_PATTERNS + 1)}, "one pattern too many"),
        ({"a..b": 1}, "not a path"),
        ({"a.$gt": 1}, "not a path"),
        ({"\ud800": 1}, "surrogate"),
        ({"a": "\ud800"}, "surrogate"),
        ({"a": b"x"}, "of type bytes"),
        ({1: 1}, "keys are strings"),
        ({"a": 10**5000}, "digits"),
        (nested(33), "32 levels"),
        ({"a": json.loads("[" * 32 + "]" * 32)}, "32 levels"),
        ({"a" + ".a" * 32: 1}, "32 levels"),
        ({f"f{i}": 1 for i in range(language.MOST_FIELDS + 1)}, "one field too many"),
        ({"$or": [{}] * language.MOST_CONDITIONS}, "one condition too many"),
        ({"a": {"$all": list(range(language.MOST_CONDITIONS))}}, "one condition too many"),
        ({"a": {"$in": [0] * (language.MOST_VALUES + 1)}}, "too many values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_filter_is_refused_by_name(filter, message):
    with pytest.raises(Invalid, match=message) as caught:
        parse(filter)
    caught.value.detail.encode()


def test_the_deepest_filter_is_taken():
    assert matching(nested(32), [{"a": 1}, {}]) == [1]


@pytest.mark.parametrize(
    "filter", [{}, {"$and": [{}]}, {"$or": [{"a": 1}, {"$not": {}}]}, {"a": {}}, {"a": {"$nin": [[{}]]}}]
)
def test_a_write_refuses_an_empty_object_at_any_depth(filter):
    parse(filter)
    with pytest.raises(Invalid, match=r"^replace.*which a write refuses"):
        parse(filter, "replace", writing=True)


def test_keys_are_equal_only_for_equal_meanings():
    both = [{"a": 1}, {"b": 2}]
    different = [{"a": value} for value in (1, True, "1", [1], [True], {"$ne": 1}, {"$gt": 1}, {"$gte": 1})]
    different += [{"$and": both}, {"$or": both}, {}, {"a": {"$in": []}}, {"a": 2**53}, {"a": 2**53 + 1}]
    assert len({parse(filter).key for filter in different}) == len(different)
    assert parse({"a": 1, "b": 2}).key == parse({"a": {"$in": [1]}, "b": {"$eq": 2.0}}).key
    assert parse({"b": 1, "$or": [{"a.c": [1]}, {"b": 2}]}).paths == ("a.c", "b")


@pytest.mark.parametrize("path", ["a", "a.b", "a.0", "b.1.a"])
def test_groups_are_equal_for_equal_values(path):
    rng = random.Random(1)
    payloads = [some_object(rng, 2) for _ in range(600)]
    versions = np.array(rng.sample(range(600), 400), np.int32)
    rows = rows_of(payloads, range(400), versions)
    keys, places = evaluation.group_keys(path, Columns(), rows, np.arange(400, dtype=np.int32))
    (null,) = evaluation.group_keys(path, Columns(), rows_of([{}]), np.zeros(1, np.int32))[0].tolist()
    groups = [-1 if key == null else key for key in keys.take(places).tolist()]
    values = [value_at(payloads[version], path) for version in versions]
    assert [group == -1 for group in groups] == [value is None for value in values]
    for group, value in zip(groups, values, strict=True):
        assert [group == other for other in groups] == [same(value, other) for other in values]


def test_readers_of_any_length_share_growing_columns():
    count = 70_000
    rows = rows_of([{"n": i / 2, "s": f"item {i:06}", "tags": [i % 3, i % 5]} for i in range(count)])
    columns, i = Columns(), np.arange(count)
    cases = [
        ({"n": {"$gte": 100, "$lt": 30_000}}, (i >= 200) & (i < 60_000)),
        ({"s": {"$gt": "item 000777"}}, i > 777),
        ({"s": {"$in": [f"item {n:06}" for n in range(0, count, 1000)]}}, i % 1000 == 0),
        ({"tags": {"$all": [1, 4]}}, (i % 3 == 1) & (i % 5 == 4)),
    ]

    def check(length):
        alive, ids = bitset.from_mask(np.ones(length, bool)), rows.ids.span(0, length)
        part = replace(rows, seq=length, ids=ids, alive=alive, payloads=rows.payloads.span(0, length))
        columns.catch_up(part, lambda: None)
        return all(np.array_equal(mask(columns, filter, part), true[:length]) for filter, true in cases)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [*range(1, 20_000, 331), count, 5]))


def test_memory_stays_bounded_when_many_fields_are_named():
    rows, columns = rows_of([{f"f{i % 600}": i} for i in range(6000)]), Columns()
    for i in [*range(600), 0]:
        assert mask(columns, {f"f{i}": {"$exists": True}}, rows).sum() == 10
    assert 0 < columns.memory_bytes < 2 << 20


def test_json_from_another_writer_is_read_alike():
    texts = [b' { "b" : [ 1 , 2 ] ,\n "a" : "\\u00e9" , "n": 70E-1 } ', b'{"a":"\xc3\xa9","n":7.000}', b"{}"]
    rows = replace(rows_of([None] * 3), payloads=Blobs.of(texts))
    assert mask(Columns(), {"a": "é", "n": 7}, rows).tolist() == [True, True, False]


def test_the_walker_stays_within_a_payload_that_is_cut_short():
    whole = b'{"x":"\\"","a":[{"b":[true,{"c":null}]},{"b":"text"}]}'
    cuts = [whole[:size] for size in range(len(whole) + 1)]
    rows = replace(rows_of([None] * len(cuts)), payloads=Blobs.of(cuts))
    found = mask(Columns(), {"a.b.c": {"$exists": True}}, rows)
    assert found.tolist() == [len(cut) > whole.index(b"null") for cut in cuts]
