"""Times a question about a new image, and follow-ups, beside another server that has the same files loaded.

python benchmarks/images.py MODEL [URL] [ROUNDS]

localchat's times are those of whole `ask` commands. The other server's are those of its HTTP requests.
"""

import base64
import json
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median
from typing import Any

from PIL import Image, ImageDraw, ImageFont

SIZE = 1024, 768
QUESTION, FOLLOW_UPS = "What number is printed here?", ("What colour is the print?", "What colour is the paper?")
MAX_TOKENS = 16


def draw(number: str, path: Path) -> None:
    picture = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(picture).text((SIZE[0] / 2, SIZE[1] / 2), number, "black", ImageFont.load_default(160), anchor="mm")
    picture.save(path)


def localchat(*arguments: str) -> tuple[float, str]:
    started, command = time.perf_counter(), [sys.executable, "-m", "localchat", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, done.stdout


def ours(model: str, path: Path) -> tuple[dict[str, float], str]:
    ask = "ask", "-m", model, "--temperature", "0", "--max-tokens", str(MAX_TOKENS)
    localchat(*ask, "--no-save", "Hello")  # loads the model
    first, answer = localchat(*ask, "-f", str(path), QUESTION)
    times = {"first question": first, "follow-up": localchat(*ask, "-c", FOLLOW_UPS[0])[0]}
    localchat("stop")
    times["follow-up after stop"] = localchat(*ask, "-c", FOLLOW_UPS[1])[0]
    localchat("stop")
    return times, answer


def post(url: str, messages: list[dict[str, Any]]) -> tuple[float, str]:
    body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS}).encode()
    request = urllib.request.Request(f"{url}/chat/completions", body, {"Content-Type": "application/json"})
    started = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        answer = json.load(response)["choices"][0]["message"]["content"]
    return time.perf_counter() - started, answer


def theirs(url: str, path: Path) -> tuple[dict[str, float], str]:
    address = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": QUESTION}]
    messages: list[dict[str, Any]] = [{"role": "user", "content": parts}]
    first, answer = post(url, messages)
    messages += {"role": "assistant", "content": answer}, {"role": "user", "content": FOLLOW_UPS[0]}
    return {"first question": first, "follow-up": post(url, messages)[0]}, answer


def main(model: str, url: str = "", rounds: str = "3") -> None:
    sides = {"localchat": (ours, model)} | ({"other": (theirs, url)} if url else {})
    results: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(int(rounds)):
            number, path = str(random.randrange(1000, 10000)), Path(folder, "number.png")
            draw(number, path)
            for side, (run, target) in list(sides.items())[:: -1 if turn % 2 else 1]:
                times, answer = run(target, path)
                results[side].append(times)
                print(f"{side}: {number} read as {answer.strip()!r}", {name: round(times[name], 2) for name in times})
    for side, all_times in results.items():
        for name in all_times[0]:
            ratios = (
                f"{median(one[name] / base['first question'] for one, base in zip(all_times, bases, strict=True)):.3f} "
                f"of {other}'s first question"
                for other, bases in results.items()
            )
            print(f"{side}, {name}: {median(one[name] for one in all_times):.2f} s;", "; ".join(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
