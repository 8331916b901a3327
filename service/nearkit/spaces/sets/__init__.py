"""Sets of points, under any base metric."""

from nearkit.spaces.sets.space import SetSpace, set_space

__all__ = ["SetSpace", "set_space"]
