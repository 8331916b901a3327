"""The graph's codes: a vector's leading principal components, rotated so that one scale fits them all."""

from typing import NamedTuple

import numpy as np

from nearkit.indexes.graph.web import NIBBLES
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import F32, F64, F32Rows, U8Rows, inlined, kernel
from nearkit.kernels.memory import zeros
from nearkit.kernels.native import array_at, row_address, stack_space
from nearkit.kernels.simd import BLOCK_COLUMNS, BLOCK_ROWS, multiply_block
from nearkit.spaces.codes import CHORD, PRODUCT, widened


class Placement(NamedTuple):
    """How a space's vectors become points whose Euclidean order is the space's own."""

    coding: int
    longest: float  # for `dot`: items are lifted onto a sphere of this radius (Bachrach et al.)
    center: F64  # one longer than a vector, for the lift
    scale: float  # brings any data into float32's range


@inlined
def _place(placement: Placement, values: Blobs, i: int, is_query: bool, vector: F64, out: F32) -> None:
    dim = len(vector) - 1
    widened(values, i, placement.coding == CHORD, vector[:dim])
    vector[dim] = 0
    if placement.coding == PRODUCT:
        squared = 0.0
        for d in range(dim):
            squared += vector[d] * vector[d]
        if is_query:
            stretch = placement.longest / max(np.sqrt(squared), 1e-150)
            for d in range(dim):
                vector[d] *= stretch
        else:
            vector[dim] = np.sqrt(max(placement.longest**2 - squared, 0.0))
    center, scale = placement.center, placement.scale
    for d in range(len(vector)):
        out[d] = (vector[d] - center[d]) * scale


@kernel
def _place_all(placement: Placement, values: Blobs, is_query: bool, vector: F64, out: F32Rows) -> None:
    for i in range(values.length):
        _place(placement, values, i, is_query, vector, out[i])


def placed(placement: Placement, values: Blobs, is_query: bool = False) -> F32Rows:
    out = np.empty((values.length, len(placement.center)), np.float32)
    _place_all(placement, values, is_query, np.empty_like(placement.center), out)
    return out


@kernel
def _encode(
    placement: Placement,
    panels: F32Rows,
    middle: float,
    values: Blobs,
    is_query: bool,
    vector: F64,
    points: F32Rows,
    out: U8Rows,
) -> None:
    size, block_at = len(panels) * BLOCK_COLUMNS, stack_space(1024)
    block, offset = array_at(block_at, BLOCK_ROWS * BLOCK_COLUMNS, np.float32), np.float32(middle)
    for first in range(0, values.length, len(points)):
        count = min(len(points), values.length - first)
        for i in range(count):
            _place(placement, values, first + i, is_query, vector, points[i])
        for column in range(0, size, BLOCK_COLUMNS):
            for row in range(0, count, BLOCK_ROWS):
                panel = row_address(panels, column // BLOCK_COLUMNS)
                multiply_block(row_address(points, row), points.shape[1], panel, block_at)
                for i in range(min(BLOCK_ROWS, count - row)):
                    codes = array_at(row_address(out, first + row + i) + column, BLOCK_COLUMNS, np.uint8)
                    for j in range(BLOCK_COLUMNS):
                        code = block[i * BLOCK_COLUMNS + j] + offset
                        code = code if code > 0 else np.float32(0)
                        codes[j] = np.int32(code if code < 127 else np.float32(127))


class Coder:
    def __init__(self, kind: int, placement: Placement, basis: F32Rows) -> None:
        self.kind, self.placement, self.basis = kind, placement, basis
        depth, self.size = basis.shape
        self.width = self.size // 2 if kind == NIBBLES else self.size
        self._panels = zeros((self.size // BLOCK_COLUMNS, depth * BLOCK_COLUMNS), np.float32)
        self._panels[:] = (
            basis.reshape(depth, -1, BLOCK_COLUMNS).swapaxes(0, 1).reshape(len(self._panels), -1)
        )

    def _bytes(self, values: Blobs, is_query: bool, middle: float) -> U8Rows:
        out, depth = np.empty((values.length, self.size), np.uint8), len(self.basis)
        points = np.zeros((BLOCK_ROWS if values.length <= BLOCK_ROWS else 8 * BLOCK_ROWS, depth), np.float32)
        _encode(self.placement, self._panels, middle, values, is_query, np.empty(depth), points, out)
        return out

    def items(self, values: Blobs) -> U8Rows:
        codes = self._bytes(values, False, 64)
        return (
            codes[:, : self.width] >> 3 | codes[:, self.width :] >> 3 << 4 if self.kind == NIBBLES else codes
        )

    def queries(self, values: Blobs) -> U8Rows:
        # A nibble stands for the bottom of its step of 8, so the query shifts down to match.
        return self._bytes(values, True, 60.5 if self.kind == NIBBLES else 64)

    def errors(self, values: Blobs) -> np.ndarray:
        """For each item, the squared length of what its code leaves out, by projection and by clipping."""
        points = placed(self.placement, values)
        kept = np.clip(np.einsum("ij,jk", points, self.basis), -64, 64)
        gain = np.einsum("ij,ij", self.basis, self.basis) / min(self.basis.shape)
        return np.einsum("ij,ij->i", points, points) * gain - np.einsum("ij,ij->i", kept, kept)
