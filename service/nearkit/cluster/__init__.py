"""Shards and replicas, behind the engine's interface."""
