"""What compiled code stands on: its cache, and the signal that stops it."""

import subprocess
import sys

import pytest

from nearkit.kernels import cache
from nearkit.kernels.jit import kernel
from nearkit.kernels.workers import Halt, Workers
from nearkit_client.errors import Timeout


def doubled(number: int) -> int:
    return 2 * number


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_cache_file_is_compiled_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(cache, "cache_root", lambda: tmp_path)
    monkeypatch.setattr(cache, "module_directory", lambda _: "module")
    assert kernel(doubled)(1) == 2
    (entry,) = tmp_path.glob(f"*/*doubled*.{suffix}")
    entry.write_bytes(b"")
    assert kernel(doubled)(2) == 4
    mended = kernel(doubled)
    assert mended(3) == 6 and mended.stats.cache_hits


def test_every_cached_kernel_links_without_the_compiler():
    script = (
        "from nearkit.engine.compiling import compile_all; compile_all();"
        "from numba.core.runtime import rtsys; print(rtsys._init)"
    )
    for _ in range(2):  # the first may have to fill the cache
        set_up = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert set_up.strip() == b"False"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 17, 1000])
def test_tapered_pieces_cover_everything_once(threads, count):
    workers, pieces = Workers(threads), []
    workers.tapered(lambda start, end: pieces.append(range(start, end)), count, 4, 100)
    workers.close()
    assert sorted(i for piece in pieces for i in piece) == list(range(count))
    assert all(0 < len(piece) <= 100 for piece in pieces)


def test_a_halt_keeps_no_hold_on_the_work_that_it_stopped():
    halt = Halt()
    halt.stop(Timeout("too long"))
    with pytest.raises(Timeout, match="too long"):
        halt.check()
    assert halt.reason.__traceback__ is None
