"""The finder for short vectors: a block of source points at once, in float64."""

import numpy as np

from nearkit.kernels.jit import callback, strict
from nearkit.kernels.native import array_at
from nearkit.spaces.sets.pair import DOT, Pair, Side, put
from nearkit.spaces.sets.wide import LANES, sweep_product, sweep_squared

MOST_DIM = 16  # past this, inner products are the cheaper way


@strict
def _sweep(pair: Pair, target: Side) -> None:
    if pair.form == DOT:
        sweep_product(pair.block, target.coordinates, target.count, pair.dim)
    elif pair.dim == 2:  # a constant keeps the block in registers
        sweep_squared(pair.block, target.coordinates, target.count, 2)
    elif pair.dim == 3:
        sweep_squared(pair.block, target.coordinates, target.count, 3)
    else:
        sweep_squared(pair.block, target.coordinates, target.count, pair.dim)


@callback
def find_in_lanes(pair: Pair, source: Side, target: Side, first: int, enough: float) -> int:
    dim, count = pair.dim, source.count
    points = array_at(source.coordinates, (count, dim), np.float64)
    block = array_at(pair.block, (dim + 1, LANES), np.float64)
    # A block takes points from all over the set, so that the first already tells a far set from a near one.
    stride = (count + LANES - 1) // LANES
    fuller = count - (count - 1) // stride * stride  # this many blocks have one point more than the rest
    most = (count - 1) // stride + 1
    if first < fuller * most:
        start, used = first // most, most
    else:
        start, used = fuller + (first - fuller * most) // (most - 1), most - 1
    for d in range(dim):
        for lane in range(used):
            block[d, lane] = points[start + lane * stride, d]
    _sweep(pair, target)
    for lane in range(used):
        least = block[dim, lane]
        put(source, first + lane, start + lane * stride, least if pair.form == DOT else np.sqrt(least))
    return first + used
