"""Parsing a short JSON text, or a piece of a long one, with errors that name the place."""

import gc
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json

from nearkit import limits
from nearkit_client.errors import Invalid, shown

Place = tuple[str | int, ...]  # the keys and positions that lead to a part of a body
_SURROGATE = re.compile("[\ud800-\udfff]")


def named(place: Place) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shown(step)}" for step in place)
    return "".join(steps).removeprefix(".") or "body"


def too_deep() -> Invalid:
    return Invalid(f"body: is nested too deeply; the limit is {limits.NESTING} levels")


def parse(text: bytes, place: Place = (), first: int = 0, offset: int | None = None) -> Any:
    """NaN and infinities are let through, for the check of their field to name the item.

    For a piece of a longer body, errors need the `place` of the list or object that it is cut from, the
    position there of its `first` element, and its byte `offset` in the body.
    """
    # Parsed JSON has no cycles, and with many small lists, looking for them would take most of the time.
    gc.disable()
    try:
        return from_json(text, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        reason = str(error)
    finally:
        gc.enable()
    if "recursion" in reason:
        raise too_deep()
    if "hex escape" in reason or "surrogate" in reason:
        with suppress(ValueError, RecursionError):  # there may be a second fault further on
            place = _find_surrogate(json.loads(text), place, first) or place  # `json` accepts them
        raise Invalid(f"{named(place)}: holds a lone surrogate, such as half an emoji, which is not text")
    if offset is not None and (at := re.search(r" at line (\d+) column (\d+)", reason)):
        before = sum(len(line) + 1 for line in text.split(b"\n")[: int(at[1]) - 1])
        reason = f"{reason[: at.start()]} at byte {offset + before + int(at[2])}"
    raise Invalid(f"body: is not JSON in UTF-8: {reason}")


def _find_surrogate(part: Any, place: Place, first: int = 0) -> Place | None:
    """The place of the first key or string that holds a lone surrogate."""
    if isinstance(part, str):
        return place if _SURROGATE.search(part) else None
    members: Any = part.items() if isinstance(part, dict) else ()
    for step, member in enumerate(part, first) if isinstance(part, list) else members:
        if found := _find_surrogate(step, (*place, step)) or _find_surrogate(member, (*place, step)):
            return found
    return None


def most_elements(text: bytes) -> int:
    """A quick upper bound on the lists, objects, members and numbers in the text."""
    return _occurrences(b",", text) + _occurrences(b"[", text) + 2 * _occurrences(b"{", text)


def _occurrences(byte: bytes, text: bytes) -> int:
    if len(text) <= 64 << 10:  # NumPy would make the event loop give up the GIL
        return len(text) - len(text.replace(byte, b""))  # several times as fast as `count`, for rare bytes
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))
