"""A user's own function of two vectors, as a metric. It is registered in the process, never sent to it."""

from collections.abc import Callable
from typing import Any, ClassVar

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError

from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import callback
from nearkit.kernels.memory import zeros
from nearkit.kernels.native import array_at, function_at
from nearkit.spaces.probe import ROUNDING, Probe, State, measure_many
from nearkit.spaces.vectors import VectorSpace, aim_vector, is_wide, query_of
from nearkit_client.errors import Invalid

UNDEFINED = 1e30  # the distance where the function raises, or returns NaN or infinity
_FUNCTION, _COPIES = range(2)  # in probe.ints
_CHECKED = 128  # values, so two million triangles
_call = function_at(types.float64, types.int64, types.int64)


@callback
def _measure(probe: State, address: int, size: int, cutoff: float) -> float:
    # The function gets copies, so nothing that it does can change a stored value or the query.
    query, copies = query_of(probe), array_at(probe.ints[_COPIES], (2, probe.dim), np.float64)
    wide, narrow = array_at(address, probe.dim, np.float64), array_at(address, probe.dim, np.float32)
    for d in range(probe.dim):
        copies[0, d] = query[d]
        copies[1, d] = wide[d] if is_wide(probe, size) else narrow[d]
    distance = _call(probe.ints[_FUNCTION], (probe.ints[_COPIES], probe.dim))
    return distance if abs(distance) < UNDEFINED else UNDEFINED


def _compiled(function: Callable[..., float]) -> Any:
    """A callback(copies, dim). Unlike nearkit's own code it may allocate and raise, and is not cached."""
    jitted = function if numba.extending.is_jitted(function) else numba.njit(function)

    def call(address: int, dim: int) -> float:
        try:
            return jitted(array_at(address, dim, np.float64), array_at(address + 8 * dim, dim, np.float64))
        except Exception:
            return np.nan

    return numba.cfunc(types.float64(types.int64, types.int64))(call)


class Custom(VectorSpace):
    proven = False
    slack = 1e-7  # what a formula with a root or an arccosine loses near 0
    functions: ClassVar = {"aim": aim_vector, "measure": _measure}
    compiled: ClassVar[Any]

    def probe(self, longest: int) -> Probe:
        vectors = zeros((3, self.dim), np.float64)
        return Probe(
            **self.functions, dim=self.dim, scratch=vectors, ints=[self.compiled.address, vectors[1:]]
        )

    def flaw(self, sample: Blobs) -> str | None:
        count = min(sample.length, _CHECKED)
        slots = np.linspace(0, sample.length - 1, count).astype(np.int32)
        table, probe = np.empty((count, count)), self.probe(self.width)
        for row, slot in zip(table, slots, strict=True):
            measure_many(probe.address, sample, slot, sample, slots, row)
        padded = table * (1 + 2 * ROUNDING) + self.slack
        detours = np.array([(row[:, None] + padded).min(axis=0) for row in padded]).reshape(table.shape)
        faults = {
            "has no finite value": table == UNDEFINED,
            "is negative": padded < 0,
            "is not 0 from a value to itself": np.diag(table) > self.slack,
            "is not symmetric": table > padded.T,
            "breaks the triangle inequality": table > detours,
        }
        found = (
            f"{self.name} {fault} on the stored values" for fault, where in faults.items() if where.any()
        )
        return next(found, None)


def custom_space(name: str, function: Callable[..., float]) -> type[Custom]:
    try:
        compiled = _compiled(function)
    except (NumbaError, TypeError) as error:
        raise Invalid(
            f"function: Numba must be able to compile {name} for two 1-d float64 arrays, "
            f"and it must return a number: {error}"
        ) from error
    _REGISTERED.append(compiled)
    return type(name, (Custom,), {"name": name, "compiled": compiled})


_REGISTERED: list[Any] = []  # a probe may outlive its space, and holds only the address
