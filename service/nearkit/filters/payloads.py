"""Payloads as they are stored: the text of a JSON object, or no bytes for {}."""

import enum
import functools
import itertools
import json
import math
import uuid
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import orjson

from nearkit import limits
from nearkit.kernels import json_cuts
from nearkit.kernels.pacing import with_checkpoints
from nearkit_client.errors import Invalid, shown

Tree = dict[str, "Tree | None"]  # paths by their steps; None where one ends

_ONLY_JSON = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19
_MOST_DIGITS = 4300  # past this Python refuses to read an integer
_TOO_MANY_DIGITS = 10**_MOST_DIGITS


class StoredPayload:
    """A payload that is already checked and encoded, so that it can be passed on without being parsed."""

    __slots__ = ("text",)

    def __init__(self, text: bytes) -> None:
        self.text = text


class Flaw(Exception):
    """What is wrong with a value; each level that it passes through adds its step to `place`."""

    def __init__(self, problem: str) -> None:
        self.problem, self.place = problem, ""

    def within(self, step: str | int) -> "Flaw":
        self.place = (f"[{step}]" if isinstance(step, int) else f".{shown(step)}") + self.place
        return self

    def at(self, where: str) -> Invalid:
        return Invalid(f"{where}{self.place}: {self.problem}")


def encode_payloads(
    payloads: Collection[dict[str, Any] | StoredPayload | None], label: Callable[[int], str]
) -> list[bytes]:
    """`label` names the payload at a position, for an error."""
    encoded: list[bytes] = []
    try:
        for payload in with_checkpoints(payloads):
            encoded.append(payload.text if isinstance(payload, StoredPayload) else _encode(payload))
    except Flaw as flaw:
        raise flaw.at(label(len(encoded))) from None
    return encoded


def load_payload(payload: bytes) -> dict[str, Any]:
    return load_json(payload) if payload else {}


def load_payloads(payloads: Iterable[bytes]) -> list[dict[str, Any]]:
    """As one JSON array, which is quicker to read than its elements one by one."""
    return load_json(b"[%s]" % b",".join([payload or b"{}" for payload in payloads]))


def load_json(text: bytes) -> Any:
    # orjson would round an integer past 64 bits to a float.
    return json.loads(text) if _LONG_NUMBER in text.translate(_DIGITS_AS_ZERO) else orjson.loads(text)


def project(payload: bytes, paths: list[str]) -> bytes:
    """Only what lies at the dotted paths, in its place. A path reaches into each object of an array."""
    return _encode(_kept(load_payload(payload), _tree(tuple(paths))))


def value_at(payload: dict[str, Any], path: str) -> Any:
    """None if there is none. A number in the path is a position in an array."""
    value: Any = payload
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and 0 <= position(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def position(step: str) -> int:
    """The place in an array that a step of a path names, or -1."""
    is_number = step.isascii() and step.isdigit() and len(step) < 10 and str(int(step)) == step
    return int(step) if is_number else -1


def patched(payload: bytes, set: dict[str, Any], unset: list[str], where: str) -> bytes:
    """The payload with `set`'s paths given their values and `unset`'s removed."""
    if len(set) + len(unset) > 1:
        _refuse_overlap([*set, *dict.fromkeys(unset)])
    root = load_payload(payload)
    for path, value in set.items():
        *parents, last = steps = path.split(".")
        holder = root
        for depth, step in enumerate(parents, 1):
            holder = holder.setdefault(step, {})
            if not isinstance(holder, dict):
                blocker = shown(".".join(steps[:depth]))
                raise Invalid(
                    f"{where}: cannot set {shown(path)}, because {blocker} is not an object; "
                    f"set {blocker} as a whole"
                )
        holder[last] = value
    for path in unset:
        parent, _, last = path.rpartition(".")
        holder = root
        for step in parent.split(".") if parent else ():
            if isinstance(holder := holder.get(step, {}), list):
                raise Invalid(
                    f"{where}: cannot unset {shown(path)}, because {shown(step)} is an array; "
                    "set the array as a whole"
                )
            if not isinstance(holder, dict):
                break
        else:
            holder.pop(last, None)
    return encode_payloads([root], lambda _: where)[0]


def plain(value: Any, levels: int = limits.NESTING) -> Any:
    """The value in JSON's own types, within `levels` of nesting. Raises `Flaw`."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value, levels)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, int):
        if abs(value) >= _TOO_MANY_DIGITS:
            raise Flaw(f"has over {_MOST_DIGITS} digits; give it as a string")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Flaw(f"is {value}, which JSON cannot hold; use null or a finite number")
        return float(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if not isinstance(value, dict | list | tuple):
        raise Flaw(f"is of type {type(value).__name__}, which JSON cannot hold")
    if levels <= 0:
        raise Flaw(f"is nested too deeply; the limit is {limits.NESTING} levels")
    if isinstance(value, dict):
        return {_key(key): _plain_part(key, part, levels) for key, part in with_checkpoints(value.items())}
    return [_plain_part(i, part, levels) for i, part in enumerate(with_checkpoints(value))]


def _plain_part(step: str | int, part: Any, levels: int) -> Any:
    try:
        return plain(part, levels - 1)
    except Flaw as flaw:
        raise flaw.within(step) from None


def _text(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Flaw("holds half of a surrogate pair, which is not text") from None
    return text


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise Flaw(f"has a key of type {type(key).__name__}; keys are strings")
    if key.startswith("$"):
        raise Flaw("payload keys may not start with $, which marks the operators of a filter").within(key)
    return _text(str.__str__(key))


def _encode(payload: dict[str, Any] | None) -> bytes:
    if payload is not None and not isinstance(payload, dict):
        raise Flaw("must be an object")
    if not payload:
        return b""
    try:
        text = orjson.dumps(payload, option=_ONLY_JSON)
    except orjson.JSONEncodeError:
        text = json.dumps(plain(payload), ensure_ascii=False, separators=(",", ":")).encode()
    else:
        if len(text) <= limits.PAYLOAD_BYTES and _may_be_flawed(text):
            plain(payload)
    if len(text) > limits.PAYLOAD_BYTES:
        raise Flaw(
            f"is {len(text):,} bytes as JSON; the limit on a payload is {limits.PAYLOAD_BYTES:,} (1 MiB)"
        )
    return bytes(memoryview(text))  # orjson's own result holds on to a buffer of 4 KB or more


def _may_be_flawed(text: bytes) -> bool:
    """Whether the payload that orjson wrote as this text needs the slow check, which visits every value."""
    if b"null" in text or b'"$' in text:  # orjson writes NaN as null
        return True
    if len(text) <= 2 * limits.NESTING or text.count(b"{") + text.count(b"[") <= limits.NESTING:
        return False  # too few brackets to be too deep
    return json_cuts.nesting(np.frombuffer(bytearray(text), np.uint8)) > limits.NESTING


def _refuse_overlap(paths: list[str]) -> None:
    ordered = sorted(path + "." for path in paths)
    for outer, inner in itertools.pairwise(ordered):
        if inner.startswith(outer):
            raise Invalid(
                f"set, unset: the paths {shown(outer[:-1])} and {shown(inner[:-1])} overlap; give only one"
            )


@functools.lru_cache(maxsize=4)  # the same paths come with each hit of a reply
def _tree(paths: tuple[str, ...]) -> Tree:
    root: Tree = {}
    for path in paths:
        *parents, last = path.split(".", limits.NESTING)
        branch: Tree | None = root
        for step in parents:
            branch = None if branch is None else branch.setdefault(step, {})
        if branch is not None:
            branch[last] = None
    return root


def _kept(value: Any, tree: Tree) -> Any:
    """Empty if no path reaches anything in the value."""
    if isinstance(value, list):
        parts = [_kept(part, tree) for part in value if isinstance(part, dict)]
        return parts if any(parts) else []
    kept = {}
    for key, part in value.items() if isinstance(value, dict) else ():
        if key not in tree:
            continue
        if (branch := tree[key]) is None:
            kept[key] = part
        elif inner := _kept(part, branch):
            kept[key] = inner
    return kept
