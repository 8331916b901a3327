"""Driving a space and an index directly, without a database around them."""

import numpy as np

from nearkit.indexes.index import Build
from nearkit.indexes.task import new_task, sort_hits
from nearkit.kernels import bitset
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.workers import Halt, Workers
from nearkit.models.settings import SpaceSettings
from nearkit.spaces.registry import make_space

BUILD = Build(Workers(2), Halt())


def space_of(metric, **settings):
    return make_space(SpaceSettings.parse({"metric": metric, **settings}))


def encode(space, values):
    return space.encode(values, "values[{}]".format)


def everything(values):
    return bitset.from_mask(np.ones(values.length, bool))


def search(index, values, queries, k, *, allowed=None, effort=0, **options):
    """The finished task. A slot's id is its number."""
    allowed = everything(values) if allowed is None else allowed
    ids = Blobs.of_rows(np.arange(values.length, dtype=">u4")[:, None])
    probe = index.space.probe(max(values.longest(), queries.longest()))
    task = new_task(
        probe.address, queries, values, ids, allowed, bitset.size(allowed), index.count, k, **options
    )
    index.search(task, effort)
    sort_hits(task)
    return task
