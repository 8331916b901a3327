"""A node's connection to a real NATS."""

import asyncio
import itertools
import time

import uvloop

from nearkit.cluster.link import Link
from nearkit.cluster.options import ClusterOptions
from nearkit_client import Unavailable
from tests.support.cluster import Nats


class Relay:
    """The network between a node and NATS."""

    def __init__(self, port):
        self._port, self._ends, self._mended = port, [], asyncio.Event()

    async def carry(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._ends += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        while data := await reader.read(1 << 16):
            if writer not in self._ends:
                await self._mended.wait()  # which is never
            writer.write(data)

    def cut(self):
        """The connections so far stay open, and carry nothing more."""
        self._ends = []


def test_a_connection_that_goes_silent_under_load_holds_up_no_sender_and_is_replaced():
    async def run(nats):
        relay, heard = Relay(nats.port), asyncio.Event()
        server = await asyncio.start_server(relay.carry, "127.0.0.1", 0)
        url = nats.url.replace(f":{nats.port}", f":{server.sockets[0].getsockname()[1]}")
        link = Link(ClusterOptions("unused", url), "test", "cluster")

        async def hear(_):
            heard.set()

        await link.connect()
        await link.listen("test.echo", hear)
        relay.cut()
        sends = []
        for _ in range(40):  # more than the sockets hold, so that it can be neither flushed nor closed
            sends.append(asyncio.create_task(link.send("test.nobody", bytes(1 << 20))))
            await asyncio.sleep(0.01)
        assert not (await asyncio.wait(sends, timeout=20))[1]
        for beats in itertools.count():
            if heard.is_set():
                break
            assert beats < 500, "it never connected again"
            await link.beat()
            await link.publish("test.echo", b"")
            await asyncio.sleep(0.05)
        await link.close()
        server.close()

    with Nats() as nats:
        uvloop.run(run(nats))


def test_a_refused_login_ends_in_an_error_wherever_in_the_handshake_its_time_runs_out(monkeypatch):
    async def run(url):
        for step in range(300):
            monkeypatch.setattr("nearkit.cluster.link._CONNECT_SECONDS", 0.001 * (1 + step % 4))
            link = Link(ClusterOptions("unused", url), "test", "cluster")
            connecting = asyncio.create_task(link.connect())
            for _ in range(step % 20):
                await asyncio.sleep(0)
            time.sleep(0.004)  # as on a busy machine: the deadline and the server's answer arrive in one turn
            assert (await asyncio.wait([connecting], timeout=20))[0], "it is still trying"
            assert isinstance(connecting.exception(), Unavailable)

    with Nats() as nats:
        uvloop.run(run(nats.url.replace("only", "wrong-only")))
