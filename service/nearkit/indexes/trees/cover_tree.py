"""`cover_tree`: nested nets at shrinking scales (Beygelzimer, Kakade and Langford).

Each node is a net of its items that starts with the router above (nesting). Its routers are at least
its scale apart (separation), and each item is within the scale of its own (covering). A scale is at
most half the radius above, unless the node would need over `fanout` routers for that.

An inserted item that no router covers becomes one. A node that has reached twice `fanout` this way
lets its nearest router stretch instead, until the subtree is next arranged.
"""

import numpy as np

from nearkit.indexes.trees.arena import NOTHING
from nearkit.indexes.trees.exact import ExactIndex
from nearkit.indexes.trees.partition import Partition, Ruler
from nearkit.indexes.trees.tree import Group, Tree, TreeParameters
from nearkit.kernels.jit import I32


class _Nets(Tree):
    grows_nets = True

    def split(self, ruler: Ruler, group: Group) -> Partition:
        return ruler.greedy_net(group.slots, group.router, group.gaps, self.fanout, group.gaps.max() / 2)

    def check_node(self, ruler: Ruler, parent: int, node: range, items: list[I32]) -> None:
        branches = self.arena.branches[node]
        routers, scale = branches["router"].copy(), branches["scale"][0]
        assert routers[0] == self.arena.branches["router"][parent], "nesting"
        for i, router in enumerate(routers):
            assert ruler.within(ruler.distances(router, routers[:i]), scale, NOTHING), "separation"
        assert len(node) == self.widest or ruler.within(branches["far"].astype(np.float64), 0, scale), (
            "covering"
        )


class CoverTree(ExactIndex):
    name = "cover_tree"
    Parameters = TreeParameters
    Kind = _Nets
