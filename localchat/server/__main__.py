"""The background service. Its stderr is the log; its stdout tells the command that started it why it could not run."""

import asyncio
import logging
import signal
import sys

from localchat.config import load_settings
from localchat.errors import LocalchatError
from localchat.messages import Failure, LoadOptions
from localchat.server.pool import Pool
from localchat.server.rpc import encode_line
from localchat.server.service import Service, allow_many_connections
from localchat.server.singleton import AlreadyRunningError


async def _serve() -> None:
    service = Service(Pool(load_settings().idle_minutes * 60, LoadOptions()))
    loop = asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(service.terminate))
    async with service.running():
        await service.until_stopped()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("localchat").setLevel(logging.INFO)
    allow_many_connections()
    try:
        asyncio.run(_serve())
    except AlreadyRunningError:
        pass
    except LocalchatError as error:
        sys.stdout.buffer.write(encode_line(Failure.of(error)))
        sys.exit(1)


if __name__ == "__main__":
    main()
