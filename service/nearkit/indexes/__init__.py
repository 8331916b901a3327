"""Indexes: each sees only slots and a space's distance."""
