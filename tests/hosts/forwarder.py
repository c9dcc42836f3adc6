"""A forwarded port, as ssh -L makes one: python -m tests.hosts.forwarder FROM TO."""

import asyncio
import sys
from contextlib import closing, suppress


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while block := await reader.read(2**16):
            writer.write(block)
            await writer.drain()


async def _forward(outside, inside):
    async def relay(reader, writer):
        with closing(writer), suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", inside)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    await (await asyncio.start_server(relay, "0.0.0.0", outside)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_forward(*map(int, sys.argv[1:])))
