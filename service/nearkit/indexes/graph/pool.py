"""A walk's best nodes so far: a sorted run of keys, kept in order by vector instructions, without branches.

A key is distance << 32 | node << 1 | expanded. A pool is addressed past one guard block of LOWEST keys.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkit.kernels.jit import inlined
from nearkit.kernels.native import array_at, llvm_call, trailing_zeros
from nearkit.kernels.simd import broadcast, load, shuffle, store

BLOCK, STRIDE = 8, 32  # keys merged at once; keys searched at once
LOWEST, EMPTY = -(1 << 63), 0x7F800000_FFFFFFFF  # EMPTY is at an infinite distance, and expanded
_SHORT = 64  # up to here, merging every block costs less than a mispredicted exit

_I64 = ir.IntType(64)
_KEYS = ir.VectorType(_I64, BLOCK)


def padded(size: int) -> int:
    """The keys that a pool of this size takes up, its guard included."""
    return BLOCK + -(-size // STRIDE) * STRIDE


@inlined
def key_of(distance: int, node: int) -> int:
    return np.int64(distance) << 32 | np.int64(node) << 1  # type: ignore[return-value]


@inlined
def node_of(key: int) -> int:
    return (key & 0xFFFFFFFF) >> 1


@intrinsic
def _merge_block(typing: Any, address: Any, key: Any) -> Any:
    """After an insertion, each place holds the median of its key, the one before it and the new one."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        before, block = (load(builder, _KEYS, args[0], _I64(at)) for at in (-8 * BLOCK, 0))
        shifted = shuffle(builder, before, block, range(BLOCK - 1, 2 * BLOCK - 1))
        raised = llvm_call(
            builder, f"llvm.smax.v{BLOCK}i64", _KEYS, shifted, broadcast(builder, _KEYS, args[1])
        )
        store(builder, llvm_call(builder, f"llvm.smin.v{BLOCK}i64", _KEYS, raised, block), args[0], _I64(0))

    return types.void(types.int64, types.int64), emit


@intrinsic
def _unexpanded(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        keys = load(builder, ir.VectorType(_I64, STRIDE), args[0], _I64(0))
        flags = builder.bitcast(builder.trunc(keys, ir.VectorType(ir.IntType(1), STRIDE)), ir.IntType(STRIDE))
        return builder.zext(builder.not_(flags), _I64)

    return types.int64(types.int64), emit


@inlined
def clear(pool: int, size: int) -> None:
    keys = array_at(pool - 8 * BLOCK, BLOCK + (size + STRIDE - 1 & -STRIDE), np.int64)
    for i in range(BLOCK):
        keys[i] = LOWEST
    for i in range(BLOCK, len(keys)):
        keys[i] = EMPTY


@inlined
def insert(pool: int, size: int, key: int) -> int:
    """Add a key, dropping the last. `size` is whole blocks. Returns a place that the key is not before."""
    at = size
    while at:
        at -= BLOCK
        _merge_block(pool + 8 * at, key)
        if size > _SHORT and array_at(pool + 8 * at - 8, 1, np.int64)[0] < key:
            break
    return at


@inlined
def first_unexpanded(pool: int, start: int, end: int) -> int:
    """Its place, which is `end` or more if there is none before that."""
    at = start & -STRIDE
    while at < end:
        flags = _unexpanded(pool + 8 * at)
        if flags:
            return at + trailing_zeros(flags)
        at += STRIDE
    return end
