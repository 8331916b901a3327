"""The record, which is the truth, and the files derived from it."""
