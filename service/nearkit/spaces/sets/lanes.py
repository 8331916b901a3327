"""The finder for short vectors: 16 source points at once, one in each lane, in float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearkit.kernels.jit import callback, strict
from nearkit.kernels.native import array_at, llvm_call
from nearkit.spaces.sets.pair import DOT, Pair, Side, put

LANES = 16
MOST_DIM = 16  # past this, inner products are the cheaper way

_NUMBER = ir.DoubleType()
_VECTOR = ir.VectorType(_NUMBER, LANES)


def _least(product: bool) -> Any:
    """An intrinsic (block, targets, count, dim), by address. A block has a row of lanes per coordinate.

    The row after those receives each lane's least squared distance, or least negated product.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        block = builder.inttoptr(args[0], _VECTOR.as_pointer())
        targets, count, dim = builder.inttoptr(args[1], _NUMBER.as_pointer()), args[2], args[3]
        zero, first_lane = _VECTOR([0.0] * LANES), ir.VectorType(ir.IntType(32), LANES)([0] * LANES)
        best = cgutils.alloca_once_value(builder, _VECTOR([np.inf] * LANES))
        total = cgutils.alloca_once(builder, _VECTOR)
        with cgutils.for_range(builder, count) as target:
            builder.store(zero, total)
            with cgutils.for_range(builder, dim) as axis:
                at = builder.add(builder.mul(target.index, dim), axis.index)
                number = builder.load(builder.gep(targets, [at]), align=1)
                theirs = builder.insert_element(zero, number, ir.IntType(32)(0))
                theirs = builder.shuffle_vector(theirs, zero, first_lane)
                ours = builder.load(builder.gep(block, [axis.index]), align=8)
                factors = [builder.fneg(ours), theirs] if product else [builder.fsub(ours, theirs)] * 2
                added = llvm_call(
                    builder, f"llvm.fmuladd.v{LANES}f64", _VECTOR, *factors, builder.load(total)
                )
                builder.store(added, total)
            old, new = builder.load(best), builder.load(total)
            builder.store(builder.select(builder.fcmp_ordered("<", new, old), new, old), best)
        builder.store(builder.load(best), builder.gep(block, [dim]), align=8)

    @intrinsic
    def least(typing: Any, block: Any, targets: Any, count: Any, dim: Any) -> Any:
        return types.void(*[types.int64] * 4), emit

    return least


_least_squared, _least_product = _least(product=False), _least(product=True)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, total: Any) -> Any:
    """Rounds as the lanes do, so that a distance does not depend on which finder gave it."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return llvm_call(builder, "llvm.fmuladd.f64", _NUMBER, *args)

    return types.float64(*[types.float64] * 3), emit


@strict
def _sweep(pair: Pair, target: Side) -> None:
    if pair.form == DOT:
        _least_product(pair.block, target.coordinates, target.count, pair.dim)
    elif pair.dim == 2:  # a constant keeps the block in registers
        _least_squared(pair.block, target.coordinates, target.count, 2)
    elif pair.dim == 3:
        _least_squared(pair.block, target.coordinates, target.count, 3)
    else:
        _least_squared(pair.block, target.coordinates, target.count, pair.dim)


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
            block[d, lane] = points[np.uint64(start + lane * stride), d]
    _sweep(pair, target)
    for lane in range(used):
        least = block[dim, lane]
        put(source, first + lane, start + lane * stride, least if pair.form == DOT else np.sqrt(least))
    return first + used
