"""What the API server itself costs: the CPU time of `localchat serve`, without its worker's, on the scripted model.

python -m benchmarks.api_server
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.scripted import scripted_model
from tests.server.harness import LONG, Server


def measure(server: Server, text: str, requests: int) -> tuple[float, float, int]:
    """CPU and wall seconds for each streamed request, and the chunks in one."""
    process, waits = psutil.Process(server.process.pid), []
    before = sum(process.cpu_times()[:2])
    for _ in range(requests):
        started = time.perf_counter()
        reply = server.chat(text, stream=True)
        waits.append(time.perf_counter() - started)
    return (sum(process.cpu_times()[:2]) - before) / requests, statistics.median(waits), len(reply.events)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, opened = scripted_model(Path(scratch, "scripted")), time.perf_counter()
        with Server(Path(scratch, "home"), "-m", model.id) as server:
            announced = time.perf_counter() - opened
            server.ready()
            request_cpu, request_wall, few = measure(server, "say:a", 500)
            long_cpu, _, many = measure(server, LONG, 10)
    figures = {
        "listening_after_s": announced,
        "cpu_ms_per_request": request_cpu * 1e3,
        "round_trip_ms": request_wall * 1e3,
        "cpu_ms_per_chunk": (long_cpu - request_cpu) / (many - few) * 1e3,
    }
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
