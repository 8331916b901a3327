"""Making glibc's allocator hand memory back. It would keep a load's buffers for good."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """For a process of our own, before its threads start: only the main heap can be trimmed in full."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_freed() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
