"""Sets of slots, one bit each, lowest bit first, padded with zeros to whole 64-bit words."""

import numpy as np

from nearkit.kernels.jit import U8, inlined


def empty(count: int) -> U8:
    return np.zeros((count // 64 + 1) * 8, np.uint8)


def from_mask(mask: np.ndarray) -> U8:
    bits = empty(len(mask))
    bits[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return bits


def to_mask(bits: U8, count: int) -> np.ndarray:
    return np.unpackbits(bits, count=count, bitorder="little").view(bool)


def members(bits: U8) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bits, bitorder="little").view(bool)).astype(np.int32)


def size(bits: U8) -> int:
    return int(np.bitwise_count(bits.view(np.uint64)).sum())


@inlined
def has(bits: U8, slot: int) -> int:
    return bits[slot >> 3] >> (slot & 7) & 1


@inlined
def add(bits: U8, slot: int) -> None:
    bits[slot >> 3] |= 1 << (slot & 7)


@inlined
def remove(bits: U8, slot: int) -> None:
    bits[slot >> 3] &= ~(1 << (slot & 7))
