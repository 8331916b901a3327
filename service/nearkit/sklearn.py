"""nearkit as a scikit-learn transformer. It needs the extra `sklearn`."""

import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

import nearkit
from nearkit.engine.maintenance.auto import SHORT_DIM
from nearkit_client import Client, NearkitError
from nearkit_client.collection import Choice

__all__ = ["NeighborsTransformer"]

_OUR_NAMES = {"euclidean": "l2", "manhattan": "l1", "cityblock": "l1", "chebyshev": "linf"}
_MINKOWSKI_NAMES = {1: "l1", 2: "l2", np.inf: "linf"}  # by p; these are quicker, and have sketches
_BITS = ("hamming", "tanimoto")
_NOT_VECTORS = ("levenshtein", "jaccard", "sparse_dot", "product")
_DISCARD_SECONDS = 10.0


def _is_table_of_counts(values: Any) -> bool:
    """Whether it is what scikit-learn's `jaccard` takes. Read as members, its rows would all be alike."""
    return (
        all(isinstance(row, list | tuple | np.ndarray) for row in values)
        and len({*map(len, values)}) == 1
        and all(isinstance(entry, Real | np.bool_) for row in values for entry in row)
        and any(len(set(row)) < len(row) for row in values)
    )


def _discard(database: Client, name: str) -> None:
    with suppress(NearkitError):  # the database may have been closed first, or the server stopped
        database.drop(name)


def _run_aside(cleanup: Callable[[], None]) -> None:
    """The garbage collector may call this on a thread that holds a lock which the cleanup needs."""
    if not threading.main_thread().is_alive():  # Python is exiting, and starts no more threads
        return cleanup()
    thread = threading.Thread(target=cleanup, name="nearkit-cleanup")
    thread.start()
    thread.join(_DISCARD_SECONDS)


class _TemporaryCollection:
    """Samples in a collection that lasts as long as this object. Without a `db`, so does the database."""

    def __init__(self, samples: "_Samples") -> None:
        self.process, name = os.getpid(), f"sklearn-{uuid.uuid4().hex}"
        with ExitStack() as cleanup:
            if (database := samples.db) is None:
                directory = tempfile.mkdtemp(prefix="nearkit-")
                cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
                database = cleanup.enter_context(nearkit.open(directory, samples.threads))
            self.collection = database.create(name, **samples.settings)
            cleanup.callback(_discard, database, name)
            self.collection.upsert(range(samples.count), samples.values)
            self.collection.wait()
            # Unlike weakref.finalize, this runs when a worker process ends, and never in a forked copy.
            Finalize(self, _run_aside, (cleanup.pop_all().close,), exitpriority=0)


@dataclass(eq=False, repr=False)
class _Samples:
    """What was fitted. A copy, whether pickled or forked, stores the values again when it is first used."""

    values: Any
    settings: dict[str, Any]
    db: Client | None
    threads: int
    temporary: _TemporaryCollection | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"temporary": None}

    @property
    def count(self) -> int:
        return self.values.shape[0] if sparse.issparse(self.values) else len(self.values)

    def stored(self) -> _TemporaryCollection:
        temporary = self.temporary
        if temporary is None or temporary.process != os.getpid():
            temporary = self.temporary = _TemporaryCollection(self)
        return temporary


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn samples into the sparse graph of their nearest neighbors, as `KNeighborsTransformer` does.

    Parameters
    ----------
    n_neighbors : int, default=5
        Neighbors of each sample. In the mode "distance" there is one more, as a sample is its own neighbor.
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    metric : str or dict, default="minkowski"
        Any of nearkit's metrics; or "euclidean", "manhattan", "cityblock" or "chebyshev".
    p : float, default=2
        The power, where the metric is "minkowski".
    set_distance, normalize, metric_transform, dim, dtype, index
        A collection's settings; `metric_transform` is its `transform`. `dim` and `dtype` follow the samples.
    recall : float, default=None
        The mean share of the true neighbors to find. None gives the exact graph.
    n_jobs : int, default=-1
        The threads of the temporary database.
    db : Client, default=None
        The database to keep the samples in, in place of a temporary one.

    Attributes
    ----------
    n_samples_fit_ : int
    n_features_in_, feature_names_in_
        Only where the samples are the rows of a table.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: Choice = "minkowski",
        p: float = 2,
        set_distance: Choice | None = None,
        normalize: Sequence[str] | None = None,
        metric_transform: Choice | None = None,
        dim: int | None = None,
        dtype: str | None = None,
        index: Choice = "auto",
        recall: float | None = None,
        n_jobs: int | None = -1,
        db: Client | None = None,
    ) -> None:
        self.n_neighbors, self.mode = n_neighbors, mode
        self.metric, self.p, self.set_distance = metric, p, set_distance
        self.normalize, self.metric_transform = normalize, metric_transform
        self.dim, self.dtype, self.index, self.recall = dim, dtype, index, recall
        self.n_jobs, self.db = n_jobs, db

    def __sklearn_clone__(self) -> Self:
        """Clones share the `db`, which can't be copied if it is embedded."""
        bare = object.__new__(type(self))
        bare.__dict__ = self.__dict__ | {"db": None}
        return BaseEstimator.__sklearn_clone__(bare).set_params(db=self.db)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._metric_name == "sparse_dot"
        tags.input_tags.string = self._metric_name == "levenshtein"
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store and index the samples: a table with a row for each, or a list of the metric's values."""
        self._neighbors_per_row()
        values = self._checked(X, reset=True)
        samples = _Samples(values, self._settings(values), self.db, effective_n_jobs(self.n_jobs))
        samples.stored()
        self._samples = samples
        self.n_samples_fit_ = self._n_features_out = samples.count
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix with a row for each sample of X, nearest first, and a column for each fitted one."""
        check_is_fitted(self, "n_samples_fit_")
        queries, k = self._checked(X, reset=False), self._neighbors_per_row()
        if k > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} needs {k} fitted samples in the mode {self.mode!r}, "
                f"but n_samples_fit = {self.n_samples_fit_}"
            )
        stored = self._samples.stored()  # held here, so that it outlasts a `close` on another thread
        found = stored.collection.search_batch(
            queries, k, include=[], exact=self.recall is None, recall=self.recall
        )
        columns = np.concatenate(found.ids)
        weights = np.concatenate(found.distances) if self.mode == "distance" else np.ones(len(columns))
        offsets = np.cumsum([0, *map(len, found.ids)])
        kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
        return kind((weights, columns, offsets), shape=(len(found), self.n_samples_fit_))

    def close(self) -> None:
        """Remove the collection now, and not when the transformer is freed. `transform` makes it again."""
        if hasattr(self, "_samples"):
            self._samples.temporary = None

    @property
    def _metric_name(self) -> Any:
        return self.metric.get("type") if isinstance(self.metric, Mapping) else self.metric

    def _neighbors_per_row(self) -> int:
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"mode must be 'distance' or 'connectivity', not {self.mode!r}")
        return check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1) + (self.mode == "distance")

    def _checked(self, X: Any, reset: bool) -> Any:
        """The samples as an array or a list. The database checks those that are not rows of numbers."""
        if self.set_distance is None and self._metric_name not in _NOT_VECTORS:
            return validate_data(self, X, reset=reset)
        if self._metric_name == "sparse_dot" and sparse.issparse(X):
            return validate_data(self, X, reset=reset, accept_sparse="csr")
        if isinstance(X, str | Mapping | set) or sparse.issparse(X):
            raise TypeError(f"X must be a list with one value for each sample, not a {type(X).__name__}")
        values = np.asarray(X) if hasattr(X, "__array__") else list(X)
        if not len(values):
            raise ValueError("X has 0 samples, and at least 1 is required")
        if reset and self._metric_name == "jaccard" and not self.set_distance and _is_table_of_counts(values):
            raise ValueError(
                "'jaccard' compares members, and X looks like a table of counts. For such a table use "
                "metric='tanimoto' on X > 0; if its rows are members, give each as a set"
            )
        return values

    def _settings(self, values: Any) -> dict[str, Any]:
        metric, dim, dtype, index = self.metric, self.dim, self.dtype, self.index
        if metric == "minkowski":
            metric = _MINKOWSKI_NAMES.get(self.p, {"type": "minkowski", "p": self.p})
        elif isinstance(metric, str):
            metric = _OUR_NAMES.get(metric, metric)
        if self._metric_name not in (*_NOT_VECTORS, "haversine"):
            first = np.asarray(list(values[0]) if isinstance(values[0], set | frozenset) else values[0])
            is_series = self.set_distance is not None and first.ndim < 2
            dim = dim or (1 if is_series else first.shape[-1])
            if dtype is None and self._metric_name not in _BITS:
                dtype = "float32" if first.dtype == np.float32 else "float64"
        if index == "auto" and self.recall is None and dtype and (dim or 0) > SHORT_DIM:
            index = "flat"  # `auto` would build an approximate index, which exact searches never use
        return {
            "metric": metric,
            "dim": dim,
            "dtype": dtype,
            "set_distance": self.set_distance,
            "normalize": self.normalize,
            "transform": self.metric_transform,
            "index": index,
            "recall": self.recall,
        }
