"""Parsing MongoDB's filter notation into tests, such as `InSet` and `Range`, and `Connective`s."""

import difflib
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from nearkit import limits
from nearkit.filters.operands import AFTER, BEFORE, KIND_ENDS, KIND_STARTS, pack_plain, packed
from nearkit.filters.patterns import Pattern, read_pattern
from nearkit.filters.payloads import Flaw, plain
from nearkit.filters.regions import Polygons, Region, read_region
from nearkit.filters.tokens import (
    ABSENT,
    COMPOUND,
    EXACT,
    INSTANT,
    NULL,
    NUMBER,
    STRING,
    WORD,
    Token,
    token_as_written,
    token_of,
)
from nearkit.filters.walker import COMPOUNDS, ELEMENTS, INSTANTS, POINTS, SCALARS, SIZES
from nearkit.kernels.pacing import with_checkpoints
from nearkit_client import dialects
from nearkit_client.errors import shown

ID = "$id"
_ELEMENT = ""  # within $elemMatch, the path of the element itself

# Limits on one filter. Each field costs a pass over the payloads on first use, and each condition can
# cost a pass over a column.
MOST_FIELDS = 128
MOST_CONDITIONS = 4096
MOST_VALUES = 1_000_000
MOST_PATTERNS = 128

_RANGES = {"$gt": (1, False), "$gte": (1, True), "$lt": (-1, False), "$lte": (-1, True)}
_OPERATORS = [*dialects.COMMON_OPERATORS, "$size", "$elemMatch", "$regex", "$options", "$text", "$geoWithin"]
_CONNECTIVES = ["$and", "$or", "$nor", "$not", ID]
_MODE_OF_KIND = {INSTANT: INSTANTS, COMPOUND: COMPOUNDS}  # all other kinds are in SCALARS
_COMPOSITE = (dict, list, tuple)

# The kinds of connective. BETWEEN is AND for a lower and an upper `Range` on the same kinds of value.
AND, OR, NOT, BETWEEN = "and", "or", "not", "between"

ColumnName = tuple[str, int]  # a path, and the mode in which the walker reads it


class InSet(NamedTuple):
    """Holds for an item if one of its values in the column is among the tokens."""

    column: ColumnName
    tokens: bytes  # packed, one after another
    size: int  # how many


class Range(NamedTuple):
    """Holds for an item if one of its values in the column lies between a low cut and its high cut."""

    column: ColumnName
    lows: bytes  # a packed cut, or for a date-time two: among instants, and among strings
    highs: bytes


class IdRange(NamedTuple):
    bound: Token
    direction: int  # 1 for above, -1 for below
    inclusive: bool


class Words(NamedTuple):
    """Holds for an item if its strings at the path have all these words."""

    path: str
    words: str


class Regex(NamedTuple):
    """Holds for an item if the pattern is found in one of its strings in the column."""

    column: ColumnName
    pattern: Pattern


class Within(NamedTuple):
    """Holds for an item if one of its points in the column lies in the region."""

    column: ColumnName
    region: Region


class ElemMatch(NamedTuple):
    """Holds for an item if one of its elements in the column, taken as a payload, meets the condition."""

    column: ColumnName
    condition: "Condition"


class Connective(NamedTuple):
    kind: str
    parts: tuple["Condition", ...]


Condition = InSet | Range | IdRange | Words | Regex | Within | ElemMatch | Connective
_NEVER = Connective(OR, ())


class Filter(NamedTuple):
    condition: Condition
    fields: frozenset[str]

    @property
    def key(self) -> Hashable:
        """A cache key: filters with equal keys have the same meaning."""
        return self.condition

    @property
    def paths(self) -> tuple[str, ...]:
        """The fields used, `$id` included."""
        return tuple(sorted(self.fields))


def bytes_held(condition: Condition) -> int:
    """Roughly, by its values."""
    if isinstance(condition, Connective):
        return sum(map(bytes_held, condition.parts))
    if isinstance(condition, InSet):
        return len(condition.tokens)
    if isinstance(condition, Words):
        return len(condition.words)
    if isinstance(condition, ElemMatch):
        return bytes_held(condition.condition)
    if isinstance(condition, Within) and isinstance(condition.region, Polygons):
        return len(condition.region.edges)
    return len(condition.lows) + len(condition.highs) if isinstance(condition, Range) else 0


def parse(raw: dict[str, Any], where: str = "filter", writing: bool = False) -> Filter:
    """Raises `Invalid`, naming the place of the fault under `where`.

    With `writing`, {} is refused at any depth, since a filter left empty by mistake matches every item.
    """
    parser = _Parser(writing)
    try:
        return Filter(parser.filter(raw, limits.NESTING), frozenset(parser.fields))
    except Flaw as flaw:
        raise flaw.at(where) from None


def _joined(kind: str, parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Connective(kind, tuple(parts))


def _negated(condition: Condition) -> Condition:
    return Connective(NOT, (condition,))


def _any_of(parts: list[Condition]) -> Condition:
    """The OR of the parts, with the equalities on each column merged into one test."""
    if len(parts) == 1:
        return parts[0]
    sets: dict[ColumnName, list[InSet]] = defaultdict(list)
    others: list[Condition] = []
    for part in parts:
        if isinstance(part, InSet):
            sets[part.column].append(part)
        else:
            others.append(part)
    for column, each in sets.items():
        others.append(InSet(column, b"".join([one.tokens for one in each]), sum(one.size for one in each)))
    return _joined(OR, others)


def _equal(path: str, value: Any) -> InSet:
    # Ids are not read as date-times: two spellings of one instant are different ids.
    token = token_as_written(value) if path == ID else token_of(value)
    if token == NULL:
        return InSet((path, SCALARS), packed(NULL) + packed(ABSENT), 2)
    return InSet((path, _MODE_OF_KIND.get(token[0], SCALARS)), packed(token), 1)


def _range(path: str, name: str, value: Any) -> Condition:
    bound = token_as_written(value) if path == ID else token_of(value)
    kind, (direction, inclusive) = bound[0], _RANGES[name]
    if kind not in (NUMBER, STRING, INSTANT):
        raise Flaw("must be a number or a string")
    if path == ID:
        return IdRange(bound, direction, inclusive)
    side = BEFORE if inclusive == (direction > 0) else AFTER
    edges = KIND_ENDS if direction > 0 else KIND_STARTS
    column, cuts, far_cuts = (path, SCALARS), packed(bound, side), edges[kind]
    if kind == INSTANT:
        # Date-times are compared with the instant. All other strings are still compared with the text.
        column = path, INSTANTS
        cuts += packed(token_as_written(value), side)
        far_cuts += edges[STRING]
    return Range(column, cuts, far_cuts) if direction > 0 else Range(column, far_cuts, cuts)


def _has_kinds(path: str, first: int, last: int) -> Range:
    return Range((path, SCALARS), KIND_STARTS[first], KIND_ENDS[last])


def _size(path: str, size: Any) -> Condition:
    if type(size) not in (int, float) or not 0 <= size < EXACT or size % 1:
        raise Flaw('must be a whole number, 0 or more. For "at least 3", write {"tags.2": {"$exists": true}}')
    return InSet((path, SIZES), packed(token_of(size)), 1)


def _all_of(parts: dict[str, Condition]) -> Condition:
    """The AND of one field's conditions, by the names of their operators."""
    if len(parts) == 1:
        return parts.popitem()[1]
    above, below = parts.get("$gte") or parts.get("$gt"), parts.get("$lt") or parts.get("$lte")
    if type(above) is not Range or type(below) is not Range or above.lows[0] != below.lows[0]:
        return _joined(AND, [*parts.values()])
    between = Connective(BETWEEN, (above, below))
    if len(parts) == 2:
        return between
    return _joined(AND, [between, *(part for part in parts.values() if part not in between.parts)])


def _unknown(name: str, known: list[str]) -> Flaw:
    close = difflib.get_close_matches(name[:80], known, 1, 0.7)
    hint = f"did you mean {close[0]}?" if close else f"here use {', '.join(known)}"
    return Flaw(f"unknown operator {shown(name)!r}; {hint}")


def _is_on_a_value(raw: dict[Any, Any]) -> bool:
    """Whether these are operators on one value, and not a filter. Either may hold $not."""
    for _ in range(limits.NESTING):
        if len(raw) == 1 and isinstance(raw.get("$not"), dict):
            raw = raw["$not"]
    return any(key in _OPERATORS and key != "$not" for key in raw)


def _check_path(path: str) -> None:
    steps = plain(path).split(".", limits.NESTING)
    if len(steps) > limits.NESTING:
        raise Flaw(f"has too many steps; the limit on nesting is {limits.NESTING} levels")
    if any(not step or dialects.is_operator(step) for step in steps):
        raise Flaw("is not a path; between its dots go keys, which are not empty and do not start with $")


class _Parser:
    """In every method, `levels` is how many levels of nesting are still allowed, counting the current one."""

    def __init__(self, writing: bool) -> None:
        self.writing = writing
        self.fields: set[str] = set()
        self.text_paths: set[str] = set()
        self.conditions = self.values = self.text_characters = self.patterns = 0
        self.array = ""  # within $elemMatch, the path of its array and a dot

    def filter(self, raw: Any, levels: int) -> Condition:
        self._enter(raw, levels, dict, "a filter, which is an object")
        if len(raw) != 1:
            self._count_condition()
            if mistake := dialects.mistake_in_whole(raw):
                raise Flaw(mistake)
        parts = []
        for key, operand in raw.items():
            if not isinstance(key, str):
                raise Flaw(f"has a key of type {type(key).__name__}; keys are strings")
            try:
                parts.append(self._clause(key, operand, levels - 1))
            except Flaw as flaw:
                raise flaw.within(key) from None
        return _joined(AND, parts)

    def _clause(self, key: str, operand: Any, levels: int) -> Condition:
        if key == ID or not key.startswith("$"):
            self._name_field(key)
            if dialects.has_operators(operand):
                return self._operators(key, operand, levels)
            value = self._value(operand, levels)
            if isinstance(value, _COMPOSITE) and (mistake := dialects.mistake_in(key, value)):
                raise Flaw(mistake)
            self._count_condition()
            return _equal(key, value)
        if key not in _CONNECTIVES:
            if key in _OPERATORS:
                raise Flaw(f'needs a field, as in {{"year": {{"{key}": ...}}}}')
            raise _unknown(key, _CONNECTIVES)
        self._count_condition()
        if key == "$not":
            return _negated(self.filter(operand, levels))
        self._enter(operand, levels, (list, tuple), "a list of filters")
        if not operand:
            raise Flaw("is empty; give at least one filter")
        parts: list[Condition] = []
        try:
            for part in operand:
                parts.append(self.filter(part, levels - 1))
        except Flaw as flaw:
            raise flaw.within(len(parts)) from None
        if key == "$and":
            return _joined(AND, parts)
        return _any_of(parts) if key == "$or" else _negated(_any_of(parts))

    def _operators(self, path: str, raw: dict[Any, Any], levels: int) -> Condition:
        self._enter(raw, levels, dict, "an object")
        parts = {}
        for name, operand in raw.items():
            if not dialects.is_operator(name):
                meant = dialects.operator_meant(str(name), _OPERATORS)
                hint = f"write {meant}" if meant else "give that its own dotted path"
                raise Flaw(f"mixes operators with the key {shown(str(name))!r}; {hint}")
            try:
                if name == "$regex":
                    parts[name] = self._regex(path, operand, raw.get("$options", ""))
                elif name != "$options":
                    parts[name] = self._operator(path, name, operand, levels - 1)
                elif "$regex" not in raw:
                    raise Flaw("needs a $regex beside it")
            except Flaw as flaw:
                raise flaw.within(name) from None
        return _all_of(parts)

    def _operator(self, path: str, name: str, operand: Any, levels: int) -> Condition:
        self._count_condition()
        if name in _RANGES:
            return _range(path, name, self._value(operand, levels))
        if name in ("$eq", "$ne"):
            equal = _equal(path, self._value(operand, levels))
            return equal if name == "$eq" else _negated(equal)
        if name in ("$in", "$nin"):
            self._enter_values(operand, levels)
            tokens, left = pack_plain(operand)
            sets: list[Condition] = [
                _equal(path, self._element(operand, place, levels)) for place in with_checkpoints(left)
            ]
            if tokens:
                sets.append(InSet((path, SCALARS), tokens, len(operand) - len(left)))
            return _any_of(sets) if name == "$in" else _negated(_any_of(sets))
        if name == "$all":
            self._enter_values(operand, levels)
            each: list[Condition] = []
            for place in range(len(operand)):
                self._count_condition()
                each.append(self._one_of_all(path, operand, place, levels))
            return _joined(AND if each else OR, each)
        if name == "$text":
            return self._words(path, operand)
        if name == "$exists":
            if not isinstance(operand, int) or operand not in (0, 1):
                raise Flaw("must be true or false")
            # Every item has an id. The kinds of token before WORD stand for there being no value.
            present = Connective(AND, ()) if path == ID else _has_kinds(path, WORD, COMPOUND)
            return present if operand else _negated(present)
        if name == "$not":
            if not dialects.has_operators(operand):
                raise Flaw('must hold operators, as in {"$not": {"$gt": 5}}; for one value use $ne')
            return _negated(self._operators(path, operand, levels))
        if name == "$size":
            test = _size(path, operand)
        elif name == "$elemMatch":
            test = self._elem_match(path, operand, levels)
        elif name == "$geoWithin":
            test = Within((path, POINTS), read_region(operand, self._count_values))
        else:
            raise _unknown(name, _OPERATORS)
        return _NEVER if path == ID else test  # an id is neither an array nor a point

    def _regex(self, path: str, pattern: Any, options: Any) -> Condition:
        self._count_condition()
        self.patterns += 1
        if self.patterns > MOST_PATTERNS:
            raise Flaw(f"is one pattern too many; the limit in one filter is {MOST_PATTERNS}")
        return Regex((path, SCALARS), read_pattern(pattern, options))

    def _elem_match(self, path: str, raw: Any, levels: int) -> Condition:
        self._enter(raw, levels, dict, 'a filter, as in {"size": "M"}, or operators, as in {"$gt": 5}')
        outer, self.array = self.array, f"{self.array}{path}."
        if _is_on_a_value(raw):
            condition = self._operators(_ELEMENT, raw, levels)
        else:  # a plain value has no fields, so it meets not even {"a": null}
            condition = _joined(AND, [self.filter(raw, levels), _has_kinds(_ELEMENT, COMPOUND, COMPOUND)])
        self.array = outer
        return ElemMatch((path, ELEMENTS), condition)

    def _one_of_all(self, path: str, values: list[Any], place: int, levels: int) -> Condition:
        if not isinstance(value := values[place], dict) or value.keys() != {"$elemMatch"}:
            return _equal(path, self._element(values, place, levels))
        try:
            return self._operators(path, value, levels - 1)
        except Flaw as flaw:
            raise flaw.within(place) from None

    def _words(self, path: str, operand: Any) -> Words:
        if path == ID:
            raise Flaw("takes a payload path; ids are not split into words")
        if self.array:
            raise Flaw("goes by all the strings at a path, not by one element; put it outside $elemMatch")
        if not isinstance(operand, str):
            raise Flaw("must be a string of words")
        self.text_paths.add(path)
        self.text_characters += len(operand)
        if len(self.text_paths) > limits.TEXT_PATHS:
            raise Flaw(f"is on one path too many; the limit in one filter is {limits.TEXT_PATHS}")
        if self.text_characters > limits.TEXT_CHARACTERS:
            raise Flaw(f"is too long; the limit in one filter is {limits.TEXT_CHARACTERS:,} characters")
        return Words(path, plain(operand))

    def _enter_values(self, operand: Any, levels: int) -> None:
        self._enter(operand, levels, (list, tuple), "a list of values")
        self._count_values(len(operand))

    def _element(self, values: list[Any], place: int, levels: int) -> Any:
        try:
            return self._value(values[place], levels - 1)
        except Flaw as flaw:
            raise flaw.within(place) from None

    def _value(self, value: Any, levels: int) -> Any:
        kind = type(value)
        if (kind is str and value.isascii()) or ((kind is int or kind is float) and -EXACT < value < EXACT):
            return value  # nearly every operand, and there is nothing in it to check
        if isinstance(value, _COMPOSITE):
            self._check_compound(value, levels)
        return plain(value, levels)

    def _check_compound(self, value: Any, levels: int) -> None:
        self._enter(value, levels, _COMPOSITE, "an object or a list")
        self._count_values(len(value))
        if dialects.has_operators(value):
            raise Flaw(
                'has an operator inside a value; reach inner fields by path, as in {"a.b": {"$gt": 1}}'
            )
        for part in value.values() if isinstance(value, dict) else value:
            if isinstance(part, _COMPOSITE):
                self._check_compound(part, levels - 1)

    def _enter(self, value: Any, levels: int, kinds: Any, expected: str) -> None:
        if not isinstance(value, kinds):
            raise Flaw(f"must be {expected}")
        if levels <= 0:
            raise Flaw(f"is nested too deeply; the limit is {limits.NESTING} levels")
        if self.writing and isinstance(value, dict) and not value:
            raise Flaw(
                "is {}, which a write refuses, since a filter left empty by mistake would touch every item; "
                'to mean every item, use {"$id": {"$exists": true}}'
            )

    def _name_field(self, path: str) -> None:
        if not path.isidentifier() and path != ID:
            _check_path(path)
        if self.array and path == ID:
            raise Flaw("is the item's id, which an element does not have; put it outside $elemMatch")
        self.fields.add(self.array + path)
        if len(self.fields) > MOST_FIELDS:
            raise Flaw(f"is one field too many; the limit in one filter is {MOST_FIELDS}")

    def _count_condition(self) -> None:
        self.conditions += 1
        if self.conditions > MOST_CONDITIONS:
            raise Flaw(f"is one condition too many; the limit is {MOST_CONDITIONS:,}. $in counts as one")

    def _count_values(self, count: int) -> None:
        self.values += count
        if self.values > MOST_VALUES:
            raise Flaw(f"has too many values; the limit in one filter is {MOST_VALUES:,}")
