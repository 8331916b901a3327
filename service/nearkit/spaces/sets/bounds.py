"""What the sketches' callbacks share."""

import numpy as np

from nearkit.kernels.jit import I32, inlined
from nearkit.kernels.native import prefetch_span

UNDER = 1 - 1e-6  # covers the rounding to float32
_AHEAD = 8


@inlined
def row_of(rows: int, slots: I32, i: int, width: int) -> int:
    """The address of the i-th slot's row. A later slot's starts to load."""
    if i + _AHEAD < len(slots):
        prefetch_span(rows + np.int64(slots[i + _AHEAD]) * width, width)
    return rows + np.int64(slots[i]) * width  # type: ignore[return-value]


@inlined
def rounded_down(bound: float) -> float:
    return bound * UNDER if bound > 1e-37 else 0.0
