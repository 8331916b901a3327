"""The operations on a collection's geometry."""

from collections.abc import Callable
from typing import Any

# Each is called with a planner on a pinned view, the space, the request and the collection's recall.
EXPLORATIONS: dict[str, Callable[..., dict[str, Any]]] = {}
