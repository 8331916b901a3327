"""`hnsw`: a navigable graph, walked on short byte codes where the space allows."""

from nearkit.indexes.graph.index import Graph

__all__ = ["Graph"]
