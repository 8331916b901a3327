"""Filters by themselves: building a field's column, and then turning a condition into a mask."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Table, seconds
from nearkit.filters import columns
from nearkit.filters.language import parse
from nearkit.filters.payloads import encode_payloads
from nearkit.kernels.blobs import Blobs
from nearkit.storage.ids import INTEGER_WIDTH, encode_ids

FILTERS: dict[str, dict[str, Any]] = {
    "equal, 50 strings": {"lang": "language 7"},
    "`$in` 20 of 50 strings": {"lang": {"$in": [f"language {number}" for number in range(20)]}},
    "between, 100 integers": {"year": {"$gte": 1950, "$lt": 2000}},
    "above, floats that all differ": {"score": {"$gt": 0.5}},
    "after, times that all differ": {"meta.seen": {"$gt": "2023-06-15"}},
    "in an array of 3": {"tags": 7},
}


def payloads_of(count: int) -> list[Any]:
    rng = np.random.default_rng(0)
    times = np.datetime_as_string(rng.integers(1_600_000_000, 1_750_000_000, count).astype("datetime64[s]"))
    draws = zip(
        rng.integers(0, 100, (count, 5)).tolist(), rng.random(count).tolist(), times.tolist(), strict=True
    )
    return [
        {
            "lang": f"language {lang // 2}",
            "year": 1925 + year,
            "score": score,
            "tags": tags,
            "meta": {"seen": seen},
        }
        for (lang, year, *tags), score, seen in draws
    ]


def run(quick: bool) -> list[Table]:
    count = 200_000 if quick else 1_000_000
    ids = Blobs.of(encode_ids(range(count), str), INTEGER_WIDTH)
    rows = columns.Rows(
        ids, Blobs.of(encode_payloads(payloads_of(count), str)), None, lambda _: np.zeros(0, np.int32)
    )
    columns.compile()
    table = Table(
        f"Filters on {count:,} payloads", ["condition", "first use, ms", "later uses, µs", "bytes per item"]
    )
    for name, filter in FILTERS.items():
        built = columns.Columns()
        mask = partial(built.mask, parse(filter), rows)
        table.add(
            name, 1e3 * seconds(mask, rounds=1), 1e6 * seconds(mask, rounds=50), built.memory_bytes / count
        )
    return [table]
