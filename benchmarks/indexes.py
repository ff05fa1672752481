"""What an index costs to make, and what it adds to a question.

python benchmarks/indexes.py MODEL

Give it a LOCALCHAT_HOME that nothing else is using. The recall model is used if it is installed.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from localchat import client
from localchat.jobs.bench.work import manual_text

LOCALCHAT = [sys.executable, "-m", "localchat"]
NAME, ROUNDS, FILE_TOKENS = "benchmark", 7, 400
QUESTION = "What is the number of the harbour locker?"
SUBJECTS = "lambda", "decorator", "metaclass", "generator", "slice", "traceback", "docstring"


def write_files(root: Path, count: int) -> int:
    """A hundred to a folder. Returns their size."""
    rng = random.Random(0)
    for number in range(count):
        path = root / f"folder-{number // 100}" / f"note-{number}.md"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n\n".join(manual_text(rng, FILE_TOKENS)), encoding="utf-8")
    (root / "locker.txt").write_text("The number of the harbour locker is 70412.")
    return sum(path.stat().st_size for path in root.glob("*/*"))


def timed(*arguments: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run([*LOCALCHAT, *arguments], input="", capture_output=True, check=True, encoding="utf-8")
    return time.perf_counter() - started, done.stdout


def peak_memory(*arguments: str) -> int:
    """Of the command, the service and the workers together, from a cold start."""
    client.stop()
    peak, quiet = 0, subprocess.DEVNULL
    with psutil.Popen([*LOCALCHAT, *arguments], stdin=quiet, stdout=quiet, stderr=quiet) as command:
        while command.poll() is None:
            status = client.status()
            pids = [command.pid, *([status.pid, *(model.pid for model in status.models)] if status else [])]
            with suppress(psutil.Error):
                peak = max(peak, sum(psutil.Process(pid).memory_info().rss for pid in pids if pid))
            time.sleep(0.01)
    return peak


def asking(model: str, question: str) -> tuple[str, ...]:
    return "ask", "-m", model, "--window", "2048", "--no-save", "--json", "--max-tokens", "1", question


def repeated_question(model: str, root: Path) -> None:
    """Its quotes come from the KV cache, which leaves the cost of the index itself."""
    ask = asking(model, QUESTION)
    indexed = *ask, "--index", NAME
    print(f"  a question adds {(peak_memory(*indexed) - peak_memory(*ask)) / 1e6:.0f} MB")
    for edits in (False, True):
        added = []
        for number in range(ROUNDS + 1):
            if edits:
                (root / "folder-0" / f"note-{number}.md").write_text(f"This is edit {time.time()}.")
            (without, _), (seconds, output) = timed(*ask), timed(*indexed)
            assert "70412" in json.loads(output)["sources"][0]["text"]
            added.append(seconds - without)
        print(f"  and {median(added[1:]):.2f} s{' after an edit' * edits}")


def new_questions(model: str) -> None:
    added, quoting, tokens = [], [], []
    for subject in SUBJECTS:
        ask = asking(model, f"What is a {subject}?")
        (without, plain), (seconds, output) = timed(*ask), timed(*ask, "--index", NAME)
        before, after = json.loads(plain), json.loads(output)
        assert after["sources"]
        added.append(seconds - without)
        quoting.append(after["timings"]["prompt_s"] - before["timings"]["prompt_s"])
        tokens.append(after["usage"]["prompt_tokens"] - before["usage"]["prompt_tokens"])
    print(
        f"  a new one adds {median(added):.2f} s: the model needs {median(quoting):.2f} s for {median(tokens)} tokens"
    )


if __name__ == "__main__":
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            size = write_files(Path(folder), count)
            try:
                read, _ = timed("index", "add", NAME, folder)
                rest, output = timed("index", "add", NAME, folder, "--wait", "--json")
                print(
                    f"{count:,} files, {size / 1e6:.1f} MB: searchable after {read:.1f} s, complete after "
                    f"{read + rest:.1f} s, {json.loads(output)['bytes'] / 1e6:.0f} MB on disk"
                )
                repeated_question(sys.argv[1], Path(folder))
                new_questions(sys.argv[1])
            finally:
                timed("index", "rm", NAME)
