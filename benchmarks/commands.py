"""Times whole commands in turn, and prints each one's median and its ratio to the first.

python benchmarks/commands.py 'localchat ask --max-tokens 4 Hello' 'curl ...'
"""

import shlex
import subprocess
import sys
import time
from statistics import median

ROUNDS = 21


def seconds(command: str) -> float:
    started = time.perf_counter()
    subprocess.run(shlex.split(command), stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    rounds = [[seconds(command) for command in sys.argv[1:]] for _ in range(ROUNDS + 1)][1:]  # the first warms up
    for index, command in enumerate(sys.argv[1:]):
        own, ratio = median(times[index] for times in rounds), median(times[0] / times[index] for times in rounds)
        print(f"{own:.3f} s (the first command takes {ratio:.2f}x as long)  {command[:60]}")
