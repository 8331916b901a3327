"""The filter language as a plain reading of the manual, one payload at a time."""

import operator

MISSING = object()
RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


def same(a, b):
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return (type(a) is type(b) or (is_number(a) and is_number(b))) and a == b


def reached(value, steps):
    if not steps:
        return [value, *value] if isinstance(value, list) else [value]
    step, *rest = steps
    if isinstance(value, dict) and step in value:
        return reached(value[step], rest)
    if not isinstance(value, list):
        return [MISSING]
    if step.isdigit():
        return reached(value[int(step)], rest) if int(step) < len(value) else [MISSING]
    return [found for part in value if isinstance(part, dict) for found in reached(part, steps)]


def holds(name, operand, values):
    if name in RANGES:
        alike = [v for v in values if (is_number(v) if is_number(operand) else isinstance(v, str))]
        return any(RANGES[name](value, operand) for value in alike)
    match name:
        case "$eq":
            return any(same(None if value is MISSING else value, operand) for value in values)
        case "$ne":
            return not holds("$eq", operand, values)
        case "$in":
            return any(holds("$eq", one, values) for one in operand)
        case "$nin":
            return not holds("$in", operand, values)
        case "$all":
            return bool(operand) and all(holds("$eq", one, values) for one in operand)
        case "$exists":
            return any(value is not MISSING for value in values) == operand
        case "$not":
            return not all(holds(*pair, values) for pair in operand.items())
    raise AssertionError(name)


def matches(filter, item_id, payload):
    def clause(key, operand):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(part, item_id, payload) for part in operand)
        if key == "$not":
            return not matches(operand, item_id, payload)
        values = [item_id] if key == "$id" else reached(payload or {}, key.split(".")) or [MISSING]
        if isinstance(operand, dict) and any(name.startswith("$") for name in operand):
            return all(holds(*pair, values) for pair in operand.items())
        return holds("$eq", operand, values)

    return all(clause(*pair) for pair in filter.items())
