"""The scikit-learn transformer, against scikit-learn's own checks and its `KNeighborsTransformer`."""

import gc
import multiprocessing
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, directed_hausdorff
from sklearn import clone
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from nearkit.sklearn import NeighborsTransformer
from tests.support.servers import PATIENCE, Server

RNG = np.random.default_rng(0)
POINTS, QUERIES = RNG.normal(size=(120, 6)), RNG.normal(size=(20, 6))
WORDS = ["kitten", "mitten", "bitten", "apple", "apply", "ample"]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Lists the temporary databases."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: list(tmp_path.glob("nearkit-*"))


def assert_same_graph(ours, theirs):
    assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
    assert np.array_equal(ours.indptr, theirs.indptr) and np.array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, rtol=1e-9, atol=1e-7)


def test_scikit_learns_own_checks_pass():
    check_estimator(NeighborsTransformer())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "connectivity"},
        {"metric": "manhattan"},
        {"metric": "cosine"},
        {"metric": "minkowski", "p": 3},
        {"metric": "minkowski", "p": np.inf},
        {"p": 1},
    ],
    ids=str,
)
def test_the_exact_graph_is_that_of_scikit_learn(options):
    ours, theirs = (kind(n_neighbors=7, **options) for kind in (NeighborsTransformer, KNeighborsTransformer))
    assert_same_graph(ours.fit_transform(POINTS), theirs.fit_transform(POINTS))
    assert_same_graph(ours.transform(QUERIES), theirs.transform(QUERIES))


def test_many_long_vectors_get_a_graph_index_only_with_a_recall(db):
    vectors = RNG.normal(size=(2100, 4)) @ RNG.normal(size=(4, 24))
    truth = KNeighborsTransformer(algorithm="ball_tree").fit(vectors).transform(vectors[:200])
    transformer = NeighborsTransformer(db=db).fit(vectors)
    assert [info["active_index"] for info in db.list()] == ["flat"]
    assert_same_graph(transformer.transform(vectors[:200]), truth)

    graph = transformer.set_params(recall=0.95).fit(vectors).transform(vectors[:200])
    assert [info["active_index"] for info in db.list()] == ["hnsw"]
    assert np.mean([np.isin(a.indices, b.indices) for a, b in zip(graph, truth, strict=True)]) >= 0.95


def hausdorff(a, b):
    return max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0])


@pytest.mark.parametrize(
    ("options", "samples", "distance"),
    [
        ({"set_distance": "hausdorff"}, [RNG.normal(size=(3 + n, 2)) for n in range(12)], hausdorff),
        (
            {"metric": "jaccard"},
            pd.Series([set(RNG.choice(list("abcdefgh"), 4)) for _ in range(12)], index=range(5, 17)),
            lambda a, b: 1 - len(a & b) / len(a | b),
        ),
        (
            {"metric": "levenshtein", "normalize": ["case"]},
            ["aA"[n % 2] * n for n in range(12)],
            lambda a, b: abs(len(a) - len(b)),
        ),
        (
            {"set_distance": "hausdorff"},
            [{(n, 0), (0, n * n)} for n in range(12)],
            lambda a, b: hausdorff(list(a), list(b)),
        ),
        ({"metric": "hamming"}, RNG.integers(2, size=(12, 20)), lambda a, b: np.sum(a != b)),
        ({"metric_transform": "log"}, POINTS[:12], lambda a, b: np.log1p(np.linalg.norm(a - b))),
    ],
    ids=["hausdorff", "jaccard", "levenshtein", "python-sets", "hamming", "transform"],
)
def test_other_kinds_of_sample_get_their_true_neighbors(options, samples, distance):
    graph = NeighborsTransformer(n_neighbors=3, **options).fit_transform(samples)
    truth = np.array([[distance(a, b) for b in samples] for a in samples])
    np.testing.assert_allclose(graph.data.reshape(12, 4), np.sort(truth)[:, :4], atol=1e-6)
    np.testing.assert_allclose(graph.data, truth[np.repeat(range(12), 4), graph.indices], atol=1e-6)


def test_sparse_rows_have_only_the_neighbors_that_share_a_column():
    rows = sparse.csr_array([[1.0, 0, 0], [2, 1, 0], [0, 0, 3]])
    graph = NeighborsTransformer(n_neighbors=2, metric="sparse_dot").fit_transform(rows)
    assert graph.nnz == 5 and np.array_equal(graph.toarray(), -(rows @ rows.T).toarray())


@pytest.mark.parametrize(
    ("last", "method"),
    [
        (DBSCAN(eps=1.5, metric="precomputed"), "fit_predict"),
        (Isomap(n_neighbors=8, metric="precomputed", eigen_solver="dense"), "fit_transform"),
        (TSNE(perplexity=3, metric="precomputed", init="random", max_iter=250, n_jobs=1), "fit_transform"),
    ],
    ids=["DBSCAN", "Isomap", "TSNE"],
)
def test_it_takes_the_place_of_scikit_learns_in_a_pipeline(last, method):
    # t-SNE magnifies any rounding, so the distances are whole numbers, and none tie.
    points = RNG.integers(10**6, size=(40, 6)) if isinstance(last, TSNE) else POINTS
    metric = "manhattan" if isinstance(last, TSNE) else "euclidean"
    results = []
    for kind in NeighborsTransformer, KNeighborsTransformer:
        np.random.seed(0)
        results.append(
            getattr(make_pipeline(kind(n_neighbors=12, metric=metric), clone(last)), method)(points)
        )
    np.testing.assert_allclose(*results, atol=1e-6)


def test_a_search_of_parameters_shares_an_embedded_database_and_leaves_it_empty(db):
    pipeline = make_pipeline(
        NeighborsTransformer(n_neighbors=2, metric="levenshtein", db=db),
        KNeighborsClassifier(metric="precomputed"),
    )
    search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 2]}, cv=3, error_score="raise")
    assert search.fit(WORDS, [0, 0, 0, 1, 1, 1]).predict(["sitten", "apples"]).tolist() == [0, 1]
    del search
    gc.collect()
    assert db.list() == []


def test_on_a_server_each_copy_has_a_collection_of_its_own(tmp_path):
    with Server(tmp_path) as server, server.client() as db:
        transformer = NeighborsTransformer(db=db).fit(POINTS)
        copy = pickle.loads(pickle.dumps(transformer))
        assert_same_graph(copy.transform(QUERIES), KNeighborsTransformer().fit(POINTS).transform(QUERIES))
        assert len(db.list()) == 2
        del transformer, copy
        assert db.list() == []


def test_the_temporary_database_goes_with_a_new_fit_a_close_or_the_transformer(temporary):
    transformer = NeighborsTransformer().fit(QUERIES).fit(POINTS)
    assert len(temporary()) == 1
    transformer.close()
    assert temporary() == []
    assert np.array_equal(transformer.transform(QUERIES).indices[::6], cdist(QUERIES, POINTS).argmin(axis=1))
    del transformer
    assert temporary() == []


def test_nothing_is_left_at_exit(tmp_path):
    script = f"""import tempfile, pathlib
from nearkit.sklearn import NeighborsTransformer
tempfile.tempdir = {str(tmp_path)!r}
kept = NeighborsTransformer().fit([[0.0], [1.0]])
assert list(pathlib.Path(tempfile.tempdir).iterdir())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_a_forked_child_stores_its_own_copy_and_leaves_the_parents(temporary):
    transformer = NeighborsTransformer().fit(POINTS)
    graph, before = transformer.transform(QUERIES), temporary()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_graph(transformer.transform(QUERIES), graph)
    )
    child.start()
    child.join(PATIENCE)
    assert (child.exitcode, temporary()) == (0, before)
    assert_same_graph(transformer.transform(QUERIES), graph)


@pytest.mark.parametrize(
    ("options", "samples", "message"),
    [
        ({"mode": "near"}, POINTS, "mode must be"),
        ({"n_neighbors": 0}, POINTS, "n_neighbors == 0"),
        ({"n_neighbors": 20}, QUERIES, "needs 21 fitted samples"),
        ({"metric": "l3"}, POINTS, "'l3' is unknown"),
        ({"metric": "jaccard"}, POINTS > 0, "use metric='tanimoto'"),
        ({"metric": "jaccard"}, [[0, 1, 1], [1, 0, 0]], "use metric='tanimoto'"),
        ({"metric": "jaccard"}, np.array([[2, 0, 1, 3], [0, 1, 0, 2.5]]), "use metric='tanimoto'"),
        ({"metric": "levenshtein"}, "kitten", "one value for each sample"),
        ({"metric": "levenshtein"}, [], "0 samples"),
        ({"metric": "levenshtein"}, ["a", 7], r"values\[1\]"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(options, samples, message, temporary):
    with pytest.raises((ValueError, TypeError), match=message):
        NeighborsTransformer(**options).fit_transform(samples)
    gc.collect()
    assert temporary() == []
