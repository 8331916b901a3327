"""`lsh`: locality-sensitive hash tables with multi-probe search."""

from nearkit.indexes.lsh.index import Lsh

__all__ = ["Lsh"]
