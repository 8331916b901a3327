"""The race of an index against the scan, on given times: who answers first, and what the slower one costs."""

import numpy as np
import pytest

import nearkit
from nearkit.engine.query.race import Race


@pytest.mark.parametrize("scan_leads", [False, True])
@pytest.mark.parametrize("scan_seconds", [0.1, 10.0])
def test_the_quicker_side_answers_nearly_all(scan_leads, scan_seconds):
    race, spent, queries = Race(scan_leads), 0.0, 10_000
    for _ in range(queries):
        scans = race.scan_leads if race.rest > 0 else race.is_scans_turn
        seconds = scan_seconds if scans else 1.0
        if race.rest > 0:
            race.rest -= 1
        else:
            race.record(scans, 1, seconds, 0.0)
        spent += seconds
    assert spent <= 1.1 * queries * min(scan_seconds, 1.0)


def test_an_index_whose_first_call_is_slow_keeps_the_lead():
    race, index_seconds = Race(scan_leads=False), iter([20.0, 1.0])
    while race.rest <= 0:
        scans = race.is_scans_turn
        race.record(scans, 32, 5.0 if scans else next(index_seconds), 0.0)
    assert not race.scan_leads


def test_the_scan_answers_first_for_sets_of_short_vectors_and_then_the_index_is_tried(tmp_path):
    random = np.random.default_rng(0)
    sets = random.normal(size=(640, 1, 2)) + random.normal(0, 0.05, (640, 4, 2))
    with nearkit.open(tmp_path, 1) as db:
        shapes = db.create("shapes", metric="l2", dim=2, set_distance="hausdorff", index="hnsw")
        shapes.upsert(range(600), list(sets[:600]))
        shapes.wait()
        plans = [shapes.search(query, recall=0.9, explain=True).explain["plan"] for query in sets[600:]]
    assert plans[:24] == ["flat"] * 24 and "hnsw" in plans
