"""Sixteen clients each send 120,000 tokens as soon as the API server listens. The context window is 512.

python -m benchmarks.stampede WEIGHTS     # a .gguf file or a folder: it uses a temporary LOCALCHAT_HOME
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.server.harness import Server

CLIENTS = 16
_LINES = 6400  # of about 19 tokens


def message(client: int) -> str:
    lines = [f"Ship {line} left the harbour at dawn with a cargo of salt." for line in range(_LINES)]
    lines[_LINES * (client + 1) // (CLIENTS + 1)] = f"The door code of the boathouse is {code(client)}."
    return "\n".join(lines) + "\n\nWhat is the door code of the boathouse?"


def code(client: int) -> str:
    return str(4100 + 37 * client)


def stampede(server: Server) -> dict[str, Any]:
    started = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        replies = list(clients.map(lambda n: server.chat(message(n), max_tokens=20, temperature=0), range(CLIENTS)))
    seconds = time.monotonic() - started
    texts = [reply.content if reply.status == 200 else "" for reply in replies]
    return {
        "answers": sum(map(bool, texts)),
        "with_own_code": sum(code(client) in text for client, text in enumerate(texts)),
        "marked_as_cut": sum("X-Localchat-Truncated" in reply.headers for reply in replies),
        "message_tokens": server.ask("/tokenize", {"prompt": message(0)}).json["count"],
        "seconds_with_load": round(seconds, 1),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Server(home, "-m", sys.argv[1], "--window", 512) as running:
        print(json.dumps(stampede(running)))
