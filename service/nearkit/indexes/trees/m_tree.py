"""`m_tree`: the balanced tree of balls of Ciaccia, Patella and Zezula.

It is loaded by clustering around samples. It grows as a B-tree does: what overflows is split in two
around a promoted pair, and a split of the top node adds a level, so all leaves are equally deep.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from nearkit.indexes.index import Build
from nearkit.indexes.trees.arena import link_to, relink, unlink
from nearkit.indexes.trees.exact import ExactIndex
from nearkit.indexes.trees.partition import Partition, Ruler
from nearkit.indexes.trees.tree import Group, Tree, TreeParameters
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import F64, I32


class MParameters(TreeParameters):
    fanout: Annotated[int, Field(ge=4, le=64)] = 16


def _halve(ruler: Ruler, slots: I32, gaps: F64) -> Partition:
    """Promote a far pair, and cut between them, leaving neither side under a third."""
    size, to_one = len(slots), ruler.distances(ruler.farthest(slots, gaps), slots)
    lean = to_one - ruler.distances(ruler.farthest(slots, to_one), slots)
    least = -(-size // 3)
    cut = min(max(np.count_nonzero(lean < 0), least), size - least)
    parts, gaps, routers = np.ones(size, np.int32), np.empty(size), np.empty(2, np.int32)
    parts[np.argsort(lean)[:cut]] = 0
    for part in range(2):
        # The far pair would make wide balls; each side's router is the most central of a few.
        side = slots[parts == part]
        tried = [(slot, ruler.distances(slot, side)) for slot in ruler.sample(side, 4)]
        routers[part], gaps[parts == part] = min(tried, key=lambda pair: pair[1].max())
    return Partition(routers, parts, gaps)


class _Balls(Tree):
    by_shell = True
    balanced = True
    _height = 1  # while loading

    @property
    def widest(self) -> int:
        return self.fanout

    def prepare(self, count: int) -> None:
        self._height = max(1, math.ceil(math.log(2 * count / self.leaf_size, self.fanout)))

    def is_leaf(self, size: int, depth: int, stalls: int) -> bool:
        return depth == self._height

    def split(self, ruler: Ruler, group: Group) -> Partition:
        leaves = 2 * len(group.slots) / self.leaf_size
        count = min(math.ceil(leaves ** (1 / (self._height - group.depth))), self.fanout)
        return ruler.nearest(group.slots, ruler.sample(group.slots, count))

    def relieve(self, path: list[int], values: Blobs, build: Build) -> None:
        first_branch, first_entry = self.arena.used.tolist()
        with self.ruler(values, build) as ruler:
            node = self._replaced(path, self._split_leaf(ruler, path))
            while len(node) > self.fanout:
                pair = self._split_node(ruler, node, path)
                node = self._replaced(path, pair) if len(path) > 1 else pair
        first = self._copied(node)
        self.fill_rows(first_branch, first_entry, values, build)
        relink(self.arena.branches, path[-1], first, len(node), False)

    def _replaced(self, path: list[int], pair: np.ndarray) -> np.ndarray:
        """Step up the path, and return the node there with the pair in place of the branch left."""
        old = path.pop()
        first, count, _ = unlink(int(self.arena.branches["link"][path[-1]]))
        branches = self.arena.branches
        return np.concatenate([branches[first:old], pair, branches[old + 1 : first + count]])

    def _copied(self, node: np.ndarray) -> int:
        arena = self.reserve(len(node), 0)
        first = int(arena.used[0])
        arena.used[0] += len(node)
        arena.branches[first : first + len(node)] = node
        return first

    def _split_leaf(self, ruler: Ruler, path: list[int]) -> np.ndarray:
        """The two branches that take the place of the leaf at the end of the path."""
        first, count, _ = unlink(int(self.arena.branches["link"][path[-1]]))
        slots, above = self.arena.slots[first : first + count], int(self.arena.branches["router"][path[-2]])
        group = Group(path[-2], above, slots, ruler.distances(above, slots), len(path) - 2)
        self.reserve(2, count)
        halves = self.add_branches(group, _halve(ruler, slots, self.arena.gaps[first : first + count]))
        for half in halves:
            self.add_leaf(half)
        return self.arena.branches[[half.branch for half in halves]]

    def _split_node(self, ruler: Ruler, node: np.ndarray, path: list[int]) -> np.ndarray:
        """Likewise for a node. Its items are not measured: the radii follow from its branches' own."""
        routers, pair = node["router"].copy(), np.zeros(2, node.dtype)
        split = _halve(ruler, routers, node["far_above"])
        for part, branch in enumerate(pair):
            half = node[split.parts == part]
            _hang(half, split.gaps[split.parts == part], ruler.slack)
            branch["link"] = link_to(self._copied(half), len(half), False)
            branch["router"], branch["far"] = split.routers[part], half["far_above"].max()
            branch["size"] = branch["built"] = half["size"].sum()
        above = self.arena.branches["router"][path[max(len(path) - 2, 0)]]
        _hang(pair, ruler.distances(above, split.routers), ruler.slack)
        return pair

    def check_node(self, ruler: Ruler, parent: int, node: range, items: list[I32]) -> None:
        heights = {len(list(self.arena.levels(branch))) for branch in node}
        assert len(heights) == 1, "all leaves are equally deep"


def _hang(branches: np.ndarray, gaps: F64, slack: float) -> None:
    """Put the branches under a new router that their own are `gaps` from, rounding outward."""
    radii = branches["far"] + 3 * slack + 2.0**-22 * (branches["far"] + gaps)
    branches["near_above"], branches["far_above"] = np.maximum(gaps - radii, 0), gaps + radii


class MTree(ExactIndex):
    name = "m_tree"
    Parameters = MParameters
    Kind = _Balls
