"""`auto`: the index that suits a collection's metric, size and intrinsic dimension."""

import numpy as np

from nearkit.engine.view import View
from nearkit.kernels import bitset
from nearkit.spaces.dimension import intrinsic_dimension
from nearkit.spaces.space import Space

LEAST_ITEMS = 2_000  # a scan of fewer takes about as long as the request around it
_SHORT = 16  # vectors of up to this many numbers are searched exactly unless a recall is set
_TREE_DIMENSION = 7.0
_SAMPLE = 20_000


def choose_index(space: Space, view: View, recall_is_set: bool) -> str:
    if view.live < LEAST_ITEMS:
        return "flat"
    if space.dtype is not None and (space.dim or 0) > _SHORT:
        return "hnsw"
    if space.is_metric and space.proven:
        live = bitset.members(view.alive)
        sample = np.sort(np.random.default_rng(0).choice(live, min(len(live), _SAMPLE), replace=False))
        if intrinsic_dimension(space, view.values.take(sample)) <= _TREE_DIMENSION:
            return "vp_tree"
    return "hnsw" if recall_is_set else "flat"
