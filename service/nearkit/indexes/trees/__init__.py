"""The exact indexes, which prune by the triangle inequality."""

from nearkit.indexes.trees.cover_tree import CoverTree
from nearkit.indexes.trees.gnat import Gnat
from nearkit.indexes.trees.m_tree import MTree
from nearkit.indexes.trees.pivots import Pivots
from nearkit.indexes.trees.vp_tree import VpTree

__all__ = ["CoverTree", "Gnat", "MTree", "Pivots", "VpTree"]
