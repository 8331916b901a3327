"""What compiled code stands on: its cache, and the signal that stops it."""

import pytest

from nearkit.kernels import cache
from nearkit.kernels.jit import kernel
from nearkit.kernels.workers import Halt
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


def test_a_halt_keeps_no_hold_on_the_work_that_it_stopped():
    halt = Halt()
    halt.stop(Timeout("too long"))
    with pytest.raises(Timeout, match="too long"):
        halt.check()
    assert halt.reason.__traceback__ is None
