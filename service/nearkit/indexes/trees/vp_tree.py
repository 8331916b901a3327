"""`vp_tree`: Yianilos's vantage-point tree. A node cuts its items into equal shells around one of them."""

import numpy as np

from nearkit.indexes.trees.exact import ExactIndex
from nearkit.indexes.trees.partition import Partition, Ruler
from nearkit.indexes.trees.tree import Fanout, Group, Tree, TreeParameters
from nearkit.kernels.jit import I32

_CANDIDATES, _JUDGES = 8, 64


class VpParameters(TreeParameters):
    fanout: Fanout = 3


class _Shells(Tree):
    by_shell = True

    def split(self, ruler: Ruler, group: Group) -> Partition:
        size, count = len(group.slots), self.parts_for(group)
        vantage = ruler.farthest(group.slots, group.gaps)  # corners see the widest spread
        if size > _CANDIDATES * _JUDGES:
            sample = ruler.sample(group.slots, _CANDIDATES + _JUDGES)
            candidates, judges = [vantage, *sample[:_CANDIDATES]], sample[-_JUDGES:]
            vantage = max(candidates, key=lambda slot: ruler.distances(slot, judges).std())
        gaps, parts = ruler.distances(vantage, group.slots), np.empty(size, np.int32)
        # By rank, so that ties can't unbalance it. The outermost is first: its cut-off serves the rest.
        parts[np.argsort(-gaps)] = np.arange(size) * count // size
        return Partition(np.full(count, vantage, np.int32), parts, gaps)

    def check_node(self, ruler: Ruler, parent: int, node: range, items: list[I32]) -> None:
        branches = self.arena.branches[node]
        assert len(set(branches["router"])) == 1, "one vantage point"
        inner = branches["far"][1:].astype(np.float64)
        assert ruler.within(inner, 0, branches["near"][:-1]), "the shells don't overlap"


class VpTree(ExactIndex):
    name = "vp_tree"
    Parameters = VpParameters
    Kind = _Shells
