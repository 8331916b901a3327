"""What the client and the server must agree on. The server imports it from here."""

import re
from typing import Any, NamedTuple

from nearkit_client.errors import Invalid

DEFAULT_LANGUAGE = "english"
DEFAULT_PORT = 7878
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

# Headers, in lower case and as bytes, the form in which ASGI and httpcore take them.
AUTHORIZATION = b"authorization"
BEARER = b"Bearer"  # the scheme of a key in that header
RETRY_AFTER = b"retry-after"
CONTENT_TYPE = b"content-type"

JSON_TYPE = "application/json"
PROBLEM_TYPE = "application/problem+json"
FILE_TYPE = "application/octet-stream"

# An object with exactly these fields is a packed array. Its `data` is base64 of the NumPy type given here.
PACKED_FIELDS = frozenset({"dtype", "shape", "data"})
PACKED_TYPES = {
    "float32": "<f4",
    "float64": "<f8",
    "float16": "<f2",
    "int8": "i1",
    "uint8": "u1",
    "int64": "<i8",
    "bits": "u1",
}

# The limits of one request. The client splits a larger call to stay within them.
BODY_BYTES = 64 << 20
ITEMS = 10_000  # per upsert; also queries per batch, `k` and `limit`
BATCH_HITS = 1_000_000

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$"

PREFIX = "/v1"
COLLECTIONS = PREFIX + "/collections"
COLLECTION = COLLECTIONS + "/{name}"
KEYS, ALIASES = PREFIX + "/keys", PREFIX + "/aliases"


class Route(NamedTuple):
    method: str
    path: str  # `{name}` stands for a collection's name, an alias, or a key's id


_IRREGULAR_ROUTES = {
    "list": Route("GET", COLLECTIONS),
    "create": Route("PUT", COLLECTION),
    "info": Route("GET", COLLECTION),
    "patch": Route("PATCH", COLLECTION),
    "drop": Route("DELETE", COLLECTION),
    "backup": Route("GET", COLLECTION + "/backup"),
    "distance": Route("POST", PREFIX + "/distance"),
    "create_key": Route("POST", KEYS),
    "keys": Route("GET", KEYS),
    "revoke_key": Route("DELETE", KEYS + "/{name}"),
    "alias": Route("PUT", ALIASES + "/{name}"),
    "aliases": Route("GET", ALIASES),
    "unalias": Route("DELETE", ALIASES + "/{name}"),
}


def route_of(operation: str) -> Route:
    """Most operations are a POST to their own name under a collection."""
    return _IRREGULAR_ROUTES.get(operation) or Route("POST", f"{COLLECTION}/{operation}")


def check_name(name: Any) -> str:
    """A collection's name becomes part of URLs and of file names, so both sides check it."""
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise Invalid(
            f"name: {name!a:.140} is not a collection name; use 1 to 128 letters, digits, "
            "'_', '-' or '.', starting with a letter or digit"
        )
    return name
