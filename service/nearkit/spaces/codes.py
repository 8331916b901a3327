"""A sketch for long vectors: a byte per number, with its own error, from which a true bound follows.

A row holds (x − center) / scale in bytes, then the scale, the squared length of what the bytes stand
for, and their distance from the truth. Each row has its own scale, so drift only loosens the bound.
"""

from typing import Any

import numpy as np

from nearkit.kernels.blobs import Blobs, locate
from nearkit.kernels.jit import F64, U8Rows, callback, inlined, kernel
from nearkit.kernels.native import LINE, address_of, array_at, row_address, stack_space
from nearkit.kernels.simd import LARGEST_WEIGHT, byte_products
from nearkit.spaces.sketch import Arrays, Sketch

DIFFERENCE, CHORD, PRODUCT = range(3)
LEAST_DIM = 24  # a shorter vector is measured about as fast as it is bounded

_TRAILER = 12
_BLOCK = 64
_FLOAT32_ERROR = np.float32(1e-6)  # covers the few float32 steps from the sums to the bound
_UNDERFLOW = np.float32(1e-36)
# A query's row starts with a line of these, as float64.
_SCALE, _SQUARED, _ERROR, _BIAS, _OFFSET, _WIDTH, _SUMMED, _KIND = range(8)


@inlined
def widened(values: Blobs, i: int, unit: bool, out: F64) -> None:
    """Vector i as float64, at length 1 if `unit`."""
    address, size = locate(values, i)
    if size == 8 * len(out):
        wide = array_at(address, len(out), np.float64)
        # Squares of the tiniest float64 numbers would vanish.
        largest = 0.0
        for d in range(len(out)):
            largest = max(largest, abs(wide[d]))
        for d in range(len(out)):
            out[d] = wide[d] / largest if unit else wide[d]
    else:
        narrow = array_at(address, len(out), np.float32)
        for d in range(len(out)):
            out[d] = narrow[d]
    if unit:
        squared = 0.0
        for d in range(len(out)):
            squared += out[d] * out[d]
        scale = 1 / np.sqrt(squared)
        for d in range(len(out)):
            out[d] *= scale


@inlined
def _quantize(vector: F64, steps: int, bias: int, address: int) -> tuple[float, float, float]:
    """Write the codes; return their scale, their squared length, and their error, rounded up."""
    bits, top = array_at(address_of(vector), len(vector), np.int64), 0
    for d in range(len(vector)):
        top = max(top, bits[d] & 0x7FFFFFFFFFFFFFFF)  # as integers, so that it vectorizes
    largest = np.int64(top).view(np.float64)
    scale = float(np.float32(max(largest / steps, 1e-18)))
    codes, inverse, squared, error = array_at(address, len(vector), np.uint8), 1 / scale, 0.0, 0.0
    for d in range(len(vector)):
        code = np.rint(vector[d] * inverse)
        codes[d] = np.int32(code) + bias
        squared += code * code
        error += (vector[d] - code * scale) ** 2
    return scale, squared * scale * scale, np.sqrt(error) * (1 + 1e-5) + 1e-30


@kernel
def _encode(values: Blobs, kind: int, center: F64, vector: F64, rows: U8Rows) -> None:
    for i in range(values.length):
        widened(values, i, kind == CHORD, vector)
        for d in range(len(vector)):
            vector[d] -= center[d]
        trailer = array_at(row_address(rows, i + 1) - _TRAILER, 3, np.float32)
        trailer[0], trailer[1], trailer[2] = _quantize(vector, 127, 128, row_address(rows, i))


@kernel
def _prepare(queries: Blobs, kind: int, center: F64, width: int, vector: F64, rows: U8Rows) -> None:
    for i in range(queries.length):
        widened(queries, i, kind == CHORD, vector)
        facts, along, size = array_at(row_address(rows, i), 8, np.float64), 0.0, 0.0
        for d in range(len(vector)):
            along += vector[d] * center[d]
            size += abs(vector[d] * center[d])
            vector[d] -= 0.0 if kind == PRODUCT else center[d]
        address = row_address(rows, i) + LINE
        facts[_SCALE], facts[_SQUARED], facts[_ERROR] = _quantize(vector, LARGEST_WEIGHT, 0, address)
        codes, total = array_at(address, len(vector), np.int8), 0
        for d in range(len(vector)):
            total += codes[d]
        facts[_BIAS], facts[_OFFSET] = 128 * total, along + _FLOAT32_ERROR * size
        facts[_WIDTH], facts[_SUMMED], facts[_KIND] = width, rows.shape[1] - LINE, kind


@inlined
def _finish(facts: F64, sums: Any, trailers: Any, out: Any) -> None:
    scale, squared, error = np.float32(facts[_SCALE]), np.float32(facts[_SQUARED]), np.float32(facts[_ERROR])
    bias, offset = np.int32(facts[_BIAS]), np.float32(facts[_OFFSET])
    if facts[_KIND] == PRODUCT:
        length = np.sqrt(squared)
        for i in range(len(out)):
            product = np.float32(np.int32(sums[i] - bias)) * (scale * trailers[4 * i + 1])
            doubt = np.sqrt(trailers[4 * i + 2]) * (error + _FLOAT32_ERROR * length)
            out[i] = -product - offset - doubt - trailers[4 * i + 3] * (length + error) - _UNDERFLOW
    else:
        error += _FLOAT32_ERROR if facts[_KIND] == CHORD else np.float32(0)
        for i in range(len(out)):
            product = np.float32(np.int32(sums[i] - bias)) * (scale * trailers[4 * i + 1])
            gap = (squared + trailers[4 * i + 2]) * (np.float32(1) - 2 * _FLOAT32_ERROR) - (product + product)
            out[i] = np.sqrt(abs(np.float32(gap))) * np.float32(gap > _UNDERFLOW) - (
                error + trailers[4 * i + 3]
            )


@callback
def _bound(query: int, rows: int, slots_at: int, count: int, out: int) -> int:
    facts, slots = array_at(query, 8, np.float64), array_at(slots_at, count, np.int32)
    width, summed = int(facts[_WIDTH]), int(facts[_SUMMED])
    sums_at, trailers_at = stack_space(256), stack_space(1024)
    trailers = array_at(trailers_at, _BLOCK, np.complex128)  # a row's last 16 bytes, moved as one
    for first in range(0, count, _BLOCK):
        size = min(_BLOCK, count - first)
        last = first + size - 1
        for i in range(0, size, 4):
            a, b = rows + slots[first + i] * width, rows + slots[min(first + i + 1, last)] * width
            c, d = (
                rows + slots[min(first + i + 2, last)] * width,
                rows + slots[min(first + i + 3, last)] * width,
            )
            byte_products(query + LINE, (a, b, c, d), summed, sums_at + 4 * i)
            trailers[i] = array_at(a + width - 16, 1, np.complex128)[0]
            trailers[i + 1] = array_at(b + width - 16, 1, np.complex128)[0]
            trailers[i + 2] = array_at(c + width - 16, 1, np.complex128)[0]
            trailers[i + 3] = array_at(d + width - 16, 1, np.complex128)[0]
        sums, bounds = array_at(sums_at, size, np.int32), array_at(out + 4 * first, size, np.float32)
        _finish(facts, sums, array_at(trailers_at, 4 * size, np.float32), bounds)
    return 0


class ByteCodes(Sketch):
    def __init__(self, kind: int, center: F64) -> None:
        self._kind, self._center = kind, center
        self._summed = -(-len(center) // LINE) * LINE  # past the codes, the query's zeros cancel the rest
        self.width = max(self._summed, -(-len(center) // 4) * 4 + _TRAILER)

    @classmethod
    def fit(cls, kind: int, sample: np.ndarray) -> "ByteCodes":
        rows = sample[:: 1 + len(sample) // 1024].astype(np.float64)
        if kind == CHORD:
            rows /= np.abs(rows).max(axis=1, keepdims=True)
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return cls(kind, rows.mean(axis=0))

    @property
    def bound(self) -> int:
        _prepare.load()  # type: ignore[attr-defined]
        return _bound.address

    def encode(self, values: Blobs) -> U8Rows:
        rows = np.zeros((values.length, self.width), np.uint8)
        _encode(values, self._kind, self._center, np.empty_like(self._center), rows)
        return rows

    def prepare(self, queries: Blobs) -> U8Rows:
        rows = np.zeros((queries.length, LINE + self._summed), np.uint8)
        _prepare(queries, self._kind, self._center, self.width, np.empty_like(self._center), rows)
        return rows

    def arrays(self) -> Arrays:
        return {"center": self._center}
