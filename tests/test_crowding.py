"""The limit on a body's lists and objects."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkit_client import TooLarge, crowding
from tests.servers import Server

texts = st.text('[{"\\a', max_size=6)
documents = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=12)


def containers(thing):
    if isinstance(thing, str):
        return 0
    return 1 + sum(map(containers, thing.values() if isinstance(thing, dict) else thing))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("crowded")) as running:
        yield running


@settings(derandomize=True, deadline=None)
@given(documents, st.integers(1, 9))
def test_brackets_in_strings_are_not_counted(document, piece):
    body = json.dumps([document]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crowding, "_PIECE_BYTES", piece)
        for most, crowded in (containers(document), True), (containers(document) + 1, False):
            patch.setattr(crowding, "MOST_CONTAINERS", most)
            assert crowding.is_crowded(body) == crowded


def test_a_crowded_body_is_refused_before_it_is_parsed(server):
    reply = server.http.post("/v1/distance", content=b"[" + b"[]," * crowding.MOST_CONTAINERS + b"not JSON")
    assert reply.status_code == 413 and "4,000,000 JSON lists and objects" in reply.json()["detail"]


def test_the_client_splits_a_crowded_call(server, monkeypatch):
    monkeypatch.setattr(crowding, "MOST_CONTAINERS", 100)
    outlines, parts = [[[n, 0]] * 9 for n in range(40)], []
    with server.client() as db:
        shapes = db.create("shapes", metric="l2", dim=2, set_distance="hausdorff")
        with pytest.raises(TooLarge, match="replace"):
            shapes.upsert(range(40), outlines, replace={"a": 1})
        assert shapes.count() == 0
        shapes.upsert(range(40), outlines, progress=lambda done, _: parts.append(done))
        assert shapes.count() == 40 and len(parts) > 4
