"""What the adapters share, and the run of tests/frameworks, which needs the extra `adapters`."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nearkit_client import AsyncClient, Conflict, Invalid, adapting
from nearkit_client.adapting import Corpus, Entry, contents
from tests.support.needs import need
from tests.support.servers import PATIENCE, clean_environment


def entry(name, embedding=(1.0, 0.0)):
    return Entry(name, {"text": name, "metadata": {}}, embedding)


def ids(corpus, embedding=(1.0, 0.0)):
    return [hit.id for hit in corpus.search(10, embedding).hits]


def test_the_frameworks_accept_their_adapters():
    packages = ["langchain_tests", "llama_index", "haystack"]
    need(all(map(importlib.util.find_spec, packages)), "the extra adapters: make .venv/has-adapters")
    command = [sys.executable, "-m", "pytest", "--quiet", Path(__file__).parents[1] / "frameworks"]
    done = subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-2000:]
    summary = done.stdout.splitlines()[-1]
    assert "skipped" not in summary and "xfailed" not in summary, done.stdout


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("langchain", "langchain_core", "langchain"),
        ("llama_index", "llama_index", "llama-index"),
        ("haystack", "haystack", "haystack"),
    ],
)
def test_a_missing_framework_names_its_extra(module, package, extra, monkeypatch):
    assert package not in sys.modules
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install '\.\[{extra}\]'"):
        importlib.import_module(f"nearkit_client.{module}")


@pytest.mark.parametrize("settings", [{}, {"using": "embedding", "language": "german"}])
def test_writers_that_start_together_share_one_collection(db, settings):
    assert ids(Corpus(db, "docs", **settings)) == [] and db.list() == []
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: Corpus(db, "docs", **settings).write([entry(name)]), "abcdef"))
    assert ids(Corpus(db, "docs")) == list("abcdef")


def test_a_dropped_collection_reads_as_empty_and_is_created_again(db):
    corpus = Corpus(db, "docs")
    corpus.write([entry("a")])
    db.drop("docs")
    assert ids(corpus) == [] and corpus.count() == 0
    corpus.write([entry("b", (1.0, 2.0, 3.0))])
    assert ids(corpus, (1.0, 0.0, 0.0)) == ["b"]


def test_searches_follow_an_alias_to_other_fields_and_another_metric(db, monkeypatch):
    for name, settings in ("plain", {}), ("named", {"using": "embedding"}), ("far", {"metric": "l2"}):
        Corpus(db, name, **settings).write([entry(name)])
    corpus = Corpus(db, "docs")
    for name in "plain", "named", "plain":
        db.alias("docs", name)
        assert ids(corpus) == [name]
    monkeypatch.setattr(adapting, "_LAYOUT_SECONDS", 0)
    corpus = Corpus(db, "docs")
    assert corpus.search(1, [1.0, 0.0]).measure == "cosine"
    db.alias("docs", "far")
    assert corpus.search(1, [1.0, 0.0]).measure == "l2"
    with pytest.raises(Conflict, match="alias"):
        corpus.drop()
    db.unalias("docs")


def test_an_existing_collection_keeps_its_settings(db):
    db.create("docs", fields={"body": {"metric": "l2", "dim": 2}}).upsert([7], {"body": [[4, 4]]})
    hits, measure = Corpus(db, "docs", using="body").search(1, [1.0, 0.0])
    assert (hits[0].distance, measure) == (5, "l2")
    with pytest.raises(Invalid, match="the item 7 is not a document"):
        contents(hits[0])
    with pytest.raises(Invalid, match="name one of body"):
        ids(Corpus(db, "docs"))
    with pytest.raises(Invalid, match="name one of body"):
        Corpus(db, "docs").write([entry("a")])
    with pytest.raises(Conflict, match="has l2"):
        Corpus(db, "docs", using="body", metric="cosine").write([entry("a")])
    with pytest.raises(Conflict, match=r"language: .* has english"):
        Corpus(db, "docs", using="body", language="german").search(1, text="Haus")
    db["docs"].upsert([8], {"body": [[1, 0]]}, [{"text": "a", "metadata": "b"}])
    with pytest.raises(Invalid, match="the item 8 is not a document"):
        contents(db["docs"].get([8])[0])


def test_wrong_arguments_are_refused_at_once(db):
    with pytest.raises(Invalid, match="not AsyncClient"):
        Corpus(AsyncClient(), "docs")
    with pytest.raises(Invalid, match="similarity: unknown setting"):
        Corpus(db, "docs", similarity="dot")
    with pytest.raises(Invalid, match="differ in length"):
        Corpus(db, "docs").write([entry("a"), entry("b", [1.0])])
    assert db.list() == []
