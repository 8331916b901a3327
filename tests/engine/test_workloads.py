"""A few queries unlike the rest still get the default recall: the workloads of the benchmarks, smaller."""

import pytest

from benchmarks.workloads import generated
from benchmarks.workloads.scoring import play

pytestmark = pytest.mark.usefixtures("untimed")


@pytest.mark.parametrize(
    ("workload", "least_by_index"),
    [
        (generated.long_items, 0.9),
        (generated.new_topic, 0.9),
        (generated.last_page, 0.5),
        (generated.small_clusters, 0.2),
        # In a tight cluster of high dimension, the index may rightly hand every query to the scan.
        (generated.odd_tenant, 0),
        (generated.harder_radius, 0),
    ],
)
def test_the_few_get_the_target(workload, least_by_index):
    outcome = play(workload, seed=0, scale=0.3)
    assert outcome.misses <= 1.5 + 0.3  # the limit, and the sampling error of one seed
    assert outcome.expected_recall >= 0.99
    assert outcome.by_index >= least_by_index
