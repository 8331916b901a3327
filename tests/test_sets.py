"""Set distances against the oracle: values, cut-offs, witnesses, sketches and bad input."""

import numpy as np
import pytest

from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import F32, I32, U8, U8Rows, kernel
from nearkit.kernels.native import address_of
from nearkit.kernels.workers import Halt
from nearkit.spaces.probe import aim, measure, measure_many, report_many
from nearkit.spaces.sketch import lower_bounds
from tests import oracle
from tests.bare import encode
from tests.sets import POINTS, random_sets, set_distances, set_space_of

every_point = pytest.mark.parametrize("point", POINTS, ids=lambda point: f"{point[0]}-{point[1]}")
NEVER = Halt()


def inner_distances(space, queries, q, values):
    probe, out = space.probe(max(values.longest(), queries.longest())), np.empty(values.length)
    measure_many(probe.address, queries, q, values, np.arange(values.length, dtype=np.int32), out)
    return out


def reported(space, query, items):
    distances, probe = inner_distances(space, encode(space, [query]), 0, encode(space, items)), space.probe(0)
    report_many(probe.address, distances)
    return distances


@kernel
def measure_within(probe: int, values: Blobs, slot: int, cutoff: float) -> float:
    aim(probe, values, 0)
    return measure(probe, values, slot, cutoff)


@kernel
def bound_all(bound: int, query: U8, rows: U8Rows, slots: I32, out: F32) -> None:
    lower_bounds(bound, address_of(query), rows, address_of(slots), len(slots), out)


@every_point
def test_distances_equal_the_oracle(point):
    query, *items = random_sets(point, 12, most=12 if point[1] is None else 40)
    for set_distance in set_distances(point[0]):
        expected = oracle.distances(point[0], query, [*items, query], set_distance)
        found = reported(set_space_of(point, set_distance), query, [*items, query])
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9), set_distance


@every_point
def test_a_cutoff_gives_the_distance_or_a_bound_past_it(point):
    for set_distance in set_distances(point[0]):
        space = set_space_of(point, set_distance)
        values = encode(space, random_sets(point, 25, seed=1))
        probe = space.probe(values.longest())
        for slot, true in enumerate(inner_distances(space, values, 0, values)):
            assert measure_within(probe.address, values, slot, true) == true
            for cutoff in (
                true - 0.5 * abs(true) - 1e-3,
                true - 0.05 * abs(true) - 1e-3,
                np.nextafter(true, -1e99),
            ):
                assert (
                    cutoff < measure_within(probe.address, values, slot, cutoff) <= true + 1e-12 * abs(true)
                )


@every_point
def test_sketches_bound_from_below_even_far_from_their_sample(point):
    sets = random_sets(point, 80, seed=2)
    if point[0] in ("l2", "cosine", "l1"):
        sets += [members * 50 + 7 for members in sets[:10]] + [members * 1e-3 for members in sets[:10]]
    sets += [list(sets[0]) * 300, sets[1][:1]]
    for set_distance in set_distances(point[0]):
        space = set_space_of(point, set_distance)
        values = encode(space, sets)
        if (fitted := space.fit_sketch(values.span(0, 40))) is None:
            continue
        sketch = space.restore_sketch({name: array.copy() for name, array in fitted.arrays().items()})
        rows, queries = fitted.encode(values), sketch.prepare(values)
        assert rows.shape == (values.length, sketch.width)
        bounds, slots = np.empty(values.length, np.float32), np.arange(values.length, dtype=np.int32)
        for q in [*range(0, values.length - 2, 9), values.length - 2, values.length - 1]:
            bound_all(sketch.bound, queries[q], rows, slots, bounds)
            true = inner_distances(space, values, q, values)
            assert (bounds <= true).all(), set_distance
            if q == 0 and point[:2] == ("l2", 2):
                assert np.median(bounds[1:80] / true[1:80]) > 0.3, set_distance
