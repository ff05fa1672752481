"""Times `localchat tokenize -o` on one core and on several, and checks its ids against the reference tokenizer.

python benchmarks/tokenize_cores.py [MODEL] [--megabytes 24] [--cores 2]
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"
DOCUMENT_CHARS = 4000
ROUNDS = 3
CORES = psutil.Process().cpu_affinity()


def documents() -> Iterator[str]:
    """Python's own library: code and prose that every install has."""
    for path in itertools.cycle(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))):
        text = path.read_text("utf-8", "replace")
        yield from (text[at : at + DOCUMENT_CHARS] for at in range(0, len(text), DOCUMENT_CHARS))


def timed(model: str, data: Path, out: Path, cores: int) -> float:
    """The whole command, from start-up to exit, held to this many cores. macOS cannot do that."""
    out.unlink(missing_ok=True)
    command = ["localchat", "tokenize", str(data), "-o", str(out), "-m", model]
    psutil.Process().cpu_affinity(CORES[:cores])
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=REPO, help=f"any variant of {REPO}")
    parser.add_argument("--megabytes", type=float, default=24)
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    texts = list(itertools.islice(documents(), int(arguments.megabytes * 1e6 / DOCUMENT_CHARS)))
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.jsonl"), Path(folder, "ids.jsonl")
        data.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        rounds = [[timed(arguments.model, data, out, n) for n in (1, arguments.cores)] for _ in range(ROUNDS)]
        ids = [json.loads(line)["ids"] for line in out.read_bytes().splitlines()]
    one, many = map(statistics.median, zip(*rounds, strict=True))
    reference = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json")).encode_batch(
        texts, add_special_tokens=False
    )
    same = sum(ours == theirs.ids for ours, theirs in zip(ids, reference, strict=True))
    print(f"{len(texts):,} documents, {megabytes:.1f} MB, {sum(map(len, ids)):,} tokens; median of {ROUNDS} runs")
    print(f"1 core: {one:.2f} s, {megabytes / one:.2f} MB/s")
    print(f"{arguments.cores} cores: {many:.2f} s, {megabytes / many:.2f} MB/s, {one / many:.2f}x")
    print(f"documents with the reference tokenizer's ids: {same:,} of {len(texts):,}")


if __name__ == "__main__":
    main()
