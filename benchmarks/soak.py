"""Mixed requests against `localchat serve`, with clients that leave and a worker that is killed.

    python -m benchmarks.soak [--requests 2000] [--model WEIGHTS]     # a .gguf file or a folder

Without --model it runs on the scripted model of the tests. Each request has a mark of its own, which a schema makes
the reply repeat, so a reply that holds another's text shows on any model. The exit status is 1 if a check fails.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from tests.scripted import scripted_model
from tests.server.harness import CHAT, Reply, Server, user

CLIENTS = 16
ROUNDS = 10
GOOD = {"answered", "left", "refused", "cut off"}
_ROUTES = (CHAT, CHAT, "/v1/responses", "/v1/messages")
_BEHAVIOURS = ["whole"] * 6 + ["stream"] * 6 + ["long", "malformed", "leave at once", "leave in mid-reply"]


def body_for(mark: str, behaviour: str) -> dict[str, Any]:
    """One body that every route can read."""
    form = {"type": "json_schema", "schema": {"const": mark}}
    messages = user("Some words to fill the window. " * (2000 if behaviour == "long" else 1) + f'say:"{mark}"')
    return {
        "messages": 5 if behaviour == "malformed" else messages,
        "input": 5 if behaviour == "malformed" else messages,
        "stream": behaviour != "whole",
        "response_format": form,
        "text": {"format": form},
        "output_config": {"format": form},
    }


def text_of(route: str, reply: Reply) -> str | None:
    """None if the stream lacks its proper end."""
    if route == CHAT:
        return reply.content if not reply.events or reply.text.endswith("[DONE]\n\n") else None
    if not reply.events:
        content = (reply.json if route == "/v1/messages" else reply.json["output"][0])["content"]
        return str(content[0]["text"])
    deltas = [event["delta"] for event in reply.events if "delta" in event]
    text = "".join(delta if isinstance(delta, str) else delta.get("text", "") for delta in deltas)
    return text if reply.events[-1]["type"] in ("message_stop", "response.completed") else None


def one_request(server: Server, number: int) -> str:
    rng = random.Random(number)
    route, behaviour, mark = rng.choice(_ROUTES), rng.choice(_BEHAVIOURS), f"{number}-{rng.randbytes(4).hex()}"
    if behaviour.startswith("leave"):
        connection = server.send(route, body_for(mark, behaviour))
        if behaviour == "leave in mid-reply":
            with connection.getresponse() as response:
                response.readline()
        connection.close()
        return "left"
    reply = server.ask(route, body_for(mark, behaviour))
    if reply.status == 400 and behaviour == "malformed" and reply.json["error"]["message"]:
        return "refused"
    errors = [event["error"] for event in reply.events or [reply.json] if event.get("error")]
    if errors and reply.status in (200, 503) and "The process that ran" in errors[0]["message"]:
        return "cut off"
    if reply.status == 200 and not errors and text_of(route, reply) == f'"{mark}"':
        return "answered"
    return f"WRONG: request {number} got {reply.status} {reply.text[-200:]!r}"


def soak(server: Server, requests: int) -> dict[str, Any]:
    outcomes: Counter[str] = Counter()
    service_mb, worker_mb = [], []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for at in range(ROUNDS):
            numbers = range(at * requests // ROUNDS, (at + 1) * requests // ROUNDS)
            for done, outcome in enumerate(clients.map(lambda number: one_request(server, number), numbers)):
                outcomes[outcome] += 1
                if at == 1 and done == len(numbers) // 4:
                    server.workers()[0].kill()
            server.chat("Hello.", max_tokens=1)
            service_mb.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
            worker_mb.append(server.workers()[0].memory_info().rss >> 20)
    # From the middle on, by when the new worker's caches have filled.
    flat = all(sizes[-1] <= 1.05 * sizes[ROUNDS // 2] + 10 for sizes in (service_mb, worker_mb))
    passed = flat and set(outcomes) <= GOOD
    return {"passed": passed, "outcomes": outcomes, "service_mb": service_mb, "worker_mb": worker_mb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--model", help="a path, or a model in the Hugging Face cache")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = arguments.model or scripted_model(Path(scratch, "scripted")).id
        with Server(Path(scratch, "home"), "-m", model, "--window", 512) as server:
            server.ready()
            figures = soak(server, arguments.requests)
    print(json.dumps(figures))
    sys.exit(not figures["passed"])


if __name__ == "__main__":
    main()
