"""Similarity search in any metric. `nearkit.open` runs it in this process."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nearkit_client import Client


def open(directory: str | os.PathLike[str], threads: int | None = None) -> "Client":
    """A database with the client's methods and no server. `threads` defaults to all cores."""
    # Imported here so that the command line starts without Numba.
    from nearkit.embedded import connect

    return connect(directory, threads)
