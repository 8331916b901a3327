"""Recognizing filters that are written in the notation of other products.

In MongoDB's notation such a filter asks for fields that no item has, so it would silently match nothing.
It is refused instead, with the right spelling. Under `$eq`, any value is taken literally.

The server refuses these. So must an adapter that puts a prefix before each path, after which the server
could no longer tell.
"""

from collections.abc import Collection, Mapping
from typing import Any

from nearkit_client.errors import shown

# Those that a key without the $ is taken to mean. Not so the others: {"shirt": {"size": 2}} is an equality.
COMMON_OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin", "$exists", "$all", "$not"]
_SYNONYMS = {"ge": "$gte", "le": "$lte", "neq": "$ne", "equals": "$eq", "not_in": "$nin", "notin": "$nin"}
_SYNONYMS |= {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte", "==": "$eq", "!=": "$ne"}
# Keys that mark an operator even among ordinary keys. Others, such as "in" or "all", may be field names.
_UNMISTAKABLE = frozenset({"gt", "gte", "lt", "lte"})

_ALL, _ANY, _NONE = '{"$and": [...]}', '{"$or": [...]}', '{"$nor": [...]}'
# Keys that hold filters, in Qdrant and Elasticsearch, or in MongoDB with the $ forgotten.
_CONNECTIVES = {"must": _ALL, "should": _ANY, "must_not": _NONE, "and": _ALL, "or": _ANY, "nor": _NONE}
_CONNECTIVES |= {"not": '{"$not": {...}}'}
# Keys that hold one condition, as an object with one key.
_CONDITIONS = {
    "bool": f"{_ALL} or {_ANY}",
    "term": '{"lang": "en"}',
    "match": '{"lang": "en"}',
    "terms": '{"lang": {"$in": ["en", "fr"]}}',
    "range": '{"year": {"$gte": 2020}}',
}
# Haystack, LlamaIndex and Weaviate give the operator under the key "operator", beside one of these keys.
_BESIDE_OPERATOR = frozenset({"field", "key", "path", "conditions", "operands"})
_OPERATOR_WORDS = {"and", "or", "not in", "like", "any", "contains", "containsany", "containsall", "isnull"}
_OPERATOR_WORDS |= {"equal", "notequal", "greaterthan", "greaterthanequal", "lessthan", "lessthanequal"}


def operator_meant(key: str, operators: Collection[str]) -> str | None:
    """The MongoDB operator that the key probably stands for, if any."""
    key = key.lower()
    return f"${key}" if f"${key}" in operators else _SYNONYMS.get(key)


def is_operator(key: Any) -> bool:
    return isinstance(key, str) and key.startswith("$")


def has_operators(condition: Any) -> bool:
    return isinstance(condition, dict) and any(map(is_operator, condition))


def mistake_in(path: str, value: Any) -> str | None:
    """What to tell the caller, if {path: value} is not meant as an equality."""
    spelling = _spelling(path.lower(), value)
    problem = f"is not MongoDB's notation; write {spelling}" if spelling else _bare_operator(path, value)
    return problem and _with_hint(problem, path)


def mistake_in_whole(filter: Mapping[Any, Any]) -> str | None:
    """What to tell the caller, if the keys together describe one condition and are not fields."""
    word = filter.get("operator")
    if not isinstance(word, str) or _BESIDE_OPERATOR.isdisjoint(filter):
        return None
    if word.lower() not in _OPERATOR_WORDS and not operator_meant(word, COMMON_OPERATORS):
        return None
    return _with_hint(f"is not MongoDB's notation; write {_CONDITIONS['range']} or {_ALL}", "operator")


def _with_hint(problem: str, path: str) -> str:
    return (
        f'{problem}. To match a stored value that looks like this, write {{"{shown(path)}": {{"$eq": ...}}}}'
    )


def _bare_operator(place: str, value: Any) -> str | None:
    if not isinstance(value, dict):
        return None
    meant = {key: name for key in value if (name := operator_meant(str(key), COMMON_OPERATORS))}
    if meant and (len(meant) == len(value) or not _UNMISTAKABLE.isdisjoint(meant)):
        key, name = next(iter(meant.items()))
        return f'{key!r} is not an operator; write {{"{shown(place)}": {{"{name}": ...}}}}'
    for key, part in value.items():
        if isinstance(part, dict) and (problem := _bare_operator(f"{shown(place)}.{key}", part)):
            return problem
    return None


def _spelling(key: str, value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return _CONNECTIVES.get(key) if all(isinstance(part, dict) for part in value) else None
    if not isinstance(value, dict):
        return None
    if len(value) == 1 or (key == "bool" and not _CONNECTIVES.keys().isdisjoint(value)):
        return _CONNECTIVES.get(key) or _CONDITIONS.get(key)
    return _CONNECTIVES.get(key)
