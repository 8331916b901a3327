"""The short forms of the fuzzers of backups and of the messages between nodes."""

import io
import json
import tracemalloc
from random import Random

import pytest

from nearkit.cluster import codec
from nearkit.engine.query.shards import PORTABLE
from nearkit_client.backups import Download
from nearkit_client.errors import Unavailable
from soak import fuzz_backup, fuzz_codec
from soak.fuzzing import run_cases


def test_messages_between_nodes(request):
    request.addfinalizer(tracemalloc.stop)
    run_cases(fuzz_codec.case, 500)


def test_the_fuzzer_sends_every_kind_of_record_that_nodes_send():
    text = b"".join(codec.pack(fuzz_codec.part(Random(seed))) for seed in range(200))
    assert [kind for kind in PORTABLE if f'"{kind}"'.encode() not in text] == []


@pytest.mark.filterwarnings("error")
def test_a_shape_whose_product_overflows_does_not_fit():
    side = {codec._MARK: "array", "dtype": "<i8", "shape": []}
    text = json.dumps(side | {"shape": [side, side]}).encode()
    with pytest.raises(Unavailable, match="does not fit"):
        codec.unpack(bytearray(codec._with_header(text, [(1 << 32).to_bytes(8, "little")] * 2)))


def test_backups():
    run_cases(fuzz_backup.case, 15)


@pytest.mark.parametrize(
    "last", [b'{"error":', b'{"error":' + b"[" * 5000, b'{"end":{"items":1e999}}', b'{"end":' + b"[" * 5000]
)
def test_a_download_with_a_mangled_last_line_is_not_kept(last):
    download = Download(io.BytesIO())
    download.write(b"{}\n" + last + b"\n")
    with pytest.raises(Unavailable, match="cut short or altered"):
        download.finish()
