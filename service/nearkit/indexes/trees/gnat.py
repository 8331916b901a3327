"""`gnat`: Brin's geometric near-neighbor access tree.

A node's split points are a greedy net of a sample, and each item goes to the nearest. A table holds the
range of distances from every split point to every part, so one measurement can rule out many parts.
"""

import numpy as np

from nearkit.indexes.trees.exact import ExactIndex
from nearkit.indexes.trees.partition import Partition, Ruler
from nearkit.indexes.trees.tree import Group, Tree, TreeParameters
from nearkit.kernels.jit import I32

_CANDIDATES = 3  # for each split point, as in the paper; more would favor outliers


class _Cells(Tree):
    has_ranges = True

    def split(self, ruler: Ruler, group: Group) -> Partition:
        count = self.parts_for(group)
        # With the farthest from the router above, a crowd of copies can't hide the other items.
        farthest = np.int32(ruler.farthest(group.slots, group.gaps))
        sample = np.append(ruler.sample(group.slots, _CANDIDATES * count), farthest)
        net = ruler.greedy_net(sample, sample[0], ruler.distances(sample[0], sample), count)
        return ruler.nearest(group.slots, net.routers, self.fanout)

    def check_node(self, ruler: Ruler, parent: int, node: range, items: list[I32]) -> None:
        routers, ranges = self.arena.branches["router"][node], self.arena.ranges[node]
        for part, slots in enumerate(items):
            table = np.array([ruler.distances(router, slots) for router in routers])
            assert ruler.within(table, ranges[:, [part]], ranges[:, [self.fanout + part]]), "the ranges"
            assert ruler.within(table[part], 0, table.min(axis=0)), "each item is with the nearest"


class Gnat(ExactIndex):
    name = "gnat"
    Parameters = TreeParameters
    Kind = _Cells
