"""Databases and collections: writes, searches and upkeep."""
