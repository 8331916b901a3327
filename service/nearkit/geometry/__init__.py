"""Dimension, nets and other facts about a set of values, from distances alone."""
