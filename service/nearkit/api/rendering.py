"""Replies and errors as JSON. Stored payloads are spliced in as they are, so they come back exactly."""

from http import HTTPStatus
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic_core import to_json

from nearkit_client.answers import Answers
from nearkit_client.errors import Busy, NearkitError, Unauthorized
from nearkit_client.packing import answers_to_columns, pack

RETRY_SECONDS = 1
_JSON = ((b"content-type", b"application/json"),)
_PROBLEM = ((b"content-type", b"application/problem+json"), (b"x-content-type-options", b"nosniff"))


class Rendered(NamedTuple):
    body: bytes
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = _JSON


def problem(status: int, code: str, detail: str, *headers: tuple[bytes, bytes]) -> Rendered:
    fields = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code}
    body = orjson.dumps(fields | {"detail": detail.encode(errors="replace").decode()})
    return Rendered(body, status, _PROBLEM + headers)


def refusal(error: NearkitError) -> Rendered:
    headers = []
    if isinstance(error, Busy):
        headers.append((b"retry-after", b"%d" % RETRY_SECONDS))
    if isinstance(error, Unauthorized):
        headers.append((b"www-authenticate", b"Bearer"))
    return problem(error.status, error.code, error.detail, *headers)


def _listed(numbers: np.ndarray | np.generic) -> Any:
    is_bits = numbers.ndim and numbers.dtype.kind == "b"
    return (numbers.view(np.uint8) if is_bits else numbers).tolist()


def _packed(numbers: np.ndarray | np.generic) -> Any:
    return pack(numbers) if isinstance(numbers, np.ndarray) and numbers.ndim else numbers.item()


def _dumps(reply: Any, packed: bool) -> bytes:
    # Unlike orjson, pydantic writes integers of any size.
    return to_json(reply, fallback=_packed if packed else _listed, inf_nan_mode="null")


def each_result(answers: Answers, packed: bool) -> list[dict[str, Any]]:
    """The reply to each query, ready for orjson."""
    rows = zip(answers.ids.tolist(), answers.distances.tolist(), strict=True)
    if answers.payloads is None:
        hits = [{"id": name, "distance": distance} for name, distance in rows]
    else:
        hits = [
            {"id": name, "distance": distance, "payload": orjson.Fragment(payload) if payload else {}}
            for (name, distance), payload in zip(rows, answers.payloads, strict=True)
        ]
    for field, column in (
        ("value", answers.values),
        ("witness", answers.witnesses),
        ("group", answers.groups),
    ):
        if column is not None:
            for hit, entry in zip(hits, column, strict=True):
                hit[field] = orjson.Fragment(_dumps(entry, packed))
    spans = zip(pairwise(answers.offsets.tolist()), answers.exact.tolist(), strict=True)
    results = [{"hits": hits[start:end], "exact": bool(exact)} for (start, end), exact in spans]
    for query, result in enumerate(results):
        result["truncated"] = answers.truncated is not None and bool(answers.truncated[query])
        if answers.explain is not None:
            result["explain"] = orjson.Fragment(_dumps(answers.explain[query], False))
    return results


def render(reply: Any, request: Any = None, status: int = 200) -> Rendered:
    """What the backend returned, in the form that the request asked for."""
    packed = getattr(request, "packed", False)
    if not isinstance(reply, Answers):
        return Rendered(_dumps(reply, packed), status)
    if not hasattr(request, "columns"):
        return Rendered(orjson.dumps(each_result(reply, packed)[0]))
    if request.columns:
        return Rendered(_dumps(answers_to_columns(reply), packed))
    return Rendered(orjson.dumps({"results": each_result(reply, packed)}))
