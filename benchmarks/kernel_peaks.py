"""Each kernel's share of this CPU's peak arithmetic or bandwidth. Needs a C compiler, for peak.c.

    python benchmarks/kernel_peaks.py

The weights have SmolLM2-1.7B's shapes, and come from memory rather than a cache. Each round times a kernel and then
the peak, and a share is the median of the rounds' ratios.
"""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from localchat import hardware
from localchat.backends.kernels.library import Attention, Dtype, Format, Heads, Kernels, PackedMatrix, runnable_builds

ROUNDS, THREADS, PROMPT, DEPTH = 7, hardware.default_threads(), 512, 1536
FLAGS = {"avx512-vnni": ["-mavx512vnni"], "avx-vnni": ["-mavxvnni"], "avx512": ["-mavx512bw"], "avx2": []}
BITS = {"Q8_0": 8.5, "Q4_0": 4.5, "Q4_K": 4.5, "Q5_K": 5.5, "Q6_K": 6.5625, "INT8": 8, "INT4": 4.5}
LAYER = [(2048, 2048)] * 4 + [(8192, 2048)] * 2 + [(2048, 8192)]
HEADS = {"32 of 64": (32, 32, 64), "15 on 5, of 64": (15, 5, 64), "16 on 4, of 128": (16, 4, 128)}
HEADS |= {"16 on 4, of 256": (16, 4, 256)}
SIZE = 2**30

Work = Callable[[], float]  # returns how much it did


def aligned(array: np.ndarray) -> int:
    return array.ctypes.data + -array.ctypes.data % 4096


arrays = np.full(SIZE + 4096, 0x21, np.uint8), *np.random.default_rng(0).random((2, PROMPT * 8200), np.float32)
weights, inputs, outputs = map(aligned, arrays)


def peaks(name: str, folder: str) -> dict[str, Work]:
    path = f"{folder}/{name}.so"
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Werror", "-shared", *FLAGS[name], Path(__file__).with_name("peak.c"), "-o", path],
        check=True,
    )
    library = ctypes.CDLL(path)

    def on_all_cores(function: str, arguments: Callable[[int], tuple[int, ...]]) -> Work:
        call = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * (1 + len(arguments(0))))((function, library))
        pool = ThreadPoolExecutor(THREADS)
        return lambda: sum(pool.map(lambda thread: call(*arguments(thread)), range(THREADS)))

    return {
        "integers": on_all_cores("integers", lambda _: (3 * 10**7,)),
        "floats": on_all_cores("floats", lambda _: (3 * 10**7,)),
        "bytes": on_all_cores("stream", lambda thread: (weights + thread * (SIZE // THREADS), SIZE // THREADS)),
    }


def matmul(kernels: Kernels, name: str, tokens: int) -> Work:
    matrices, size = [], 0
    for rows, columns in LAYER * (1 if tokens == PROMPT else int(SIZE / (2**23 * BITS[name]))):
        matrices.append(PackedMatrix(weights + size, None, Format[name], rows, columns))
        size += int(rows * columns * BITS[name] / 8)

    def work() -> float:
        assert all(kernels.matmul(matrix, inputs, outputs, tokens, Dtype.FLOAT32) for matrix in matrices)
        return size * 8 / BITS[name] * tokens if tokens == PROMPT else size

    return work


def attention(kernels: Kernels, heads: int, kv_heads: int, size: int, tokens: int) -> Work:
    layer = DEPTH * kv_heads * size * 2
    queries, out = (Heads(address, heads * size * 4, size * 4) for address in (inputs, outputs))
    caches = [Heads(weights + at, kv_heads * size * 2, size * 2) for at in range(0, SIZE - layer, layer)]
    sizes = Dtype.FLOAT32, Dtype.FLOAT16, tokens, DEPTH, heads, kv_heads, size, size**-0.5
    layers = [Attention(queries, *pair, out, *sizes) for pair in zip(caches[::2], caches[1::2], strict=False)]
    layers = layers[:6] if tokens == PROMPT else layers

    def work() -> float:
        assert all(map(kernels.attention, layers))
        return len(layers) * 2 * ((DEPTH - tokens / 2) * tokens * heads * size if tokens == PROMPT else layer)

    return work


def rate(work: Work) -> float:
    started = time.perf_counter()
    return work() / (time.perf_counter() - started) / 1e9


def share(work: Work, peak: Work) -> str:
    rounds = [(rate(work), rate(peak)) for _ in range(ROUNDS)]
    return f"{median(own for own, _ in rounds):4.0f} ({median(own / most for own, most in rounds):.0%})"


def main() -> None:
    print(f"{hardware.cpu_name()}, {THREADS} threads. In brackets: the share of the peak.")
    print("Columns: prefill in G multiply-adds a second, then steps of 1 and 4 tokens in GB/s.")
    for name, kernels in runnable_builds().items():
        kernels.set_threads(THREADS)
        with tempfile.TemporaryDirectory() as folder:
            peak = peaks(name, folder)
        print(
            f"\n{name}, peak per second:", *(f"{median(rate(peak[k]) for _ in range(ROUNDS)):.0f} G {k}" for k in peak)
        )
        for kind in BITS:
            steps = (share(matmul(kernels, kind, tokens), peak["bytes"]) for tokens in (1, 4))
            print(f"  {kind:28}", share(matmul(kernels, kind, PROMPT), peak["integers"]), *steps)
        for label, shape in HEADS.items():
            steps = (share(attention(kernels, *shape, tokens), peak["bytes"]) for tokens in (1, 4))
            print(f"  attention, {label:17}", share(attention(kernels, *shape, PROMPT), peak["floats"]), *steps)


if __name__ == "__main__":
    main()
