import json
import random

import pytest

from localchat.prompt.repetition import LoopDetector

SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs all the way back home to its den again.\n"
ZEROS = [[0] * 20] * 20


def prose(seed, size):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnopqrst", k=5)) for _ in range(size))[: size - 2] + "\n\n"


def fires_at(text, piece=1):
    detector = LoopDetector()
    return next((at + piece for at in range(0, len(text), piece) if detector.feed(text[at : at + piece])), None)


@pytest.mark.parametrize(
    ("block", "within"),
    [
        ("3", 1100),
        ("\n", 1100),
        ("very ", 1100),
        ("他们的故事是一位猫，", 400),
        ("I am not sure what you mean.\n", 1100),
        (SENTENCE, 2500),
        (prose(1, 300) + prose(2, 300), 3200),
        (prose(1, 700) * 2 + prose(2, 100), 7600),
        (prose(3, 3200), 16_100),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_loop_is_caught_soon_however_the_text_is_split(block, within):
    start = prose(0, 20_000)
    text = start + block * (2 * within // len(block))
    at = fires_at(text)
    assert len(start) < at <= len(start) + within
    for piece in (3, 50, 7000):
        assert at <= fires_at(text, piece) < at + piece


LEGITIMATE = {
    "table": "| a " * 30 + "|\n" + "|--------------" * 30 + "|\n" + ("|   " * 30 + "|\n") * 12,
    "drawing": "┌" + "─" * 200 + "┐\n" + ("│" + " " * 200 + "│\n") * 30 + "└" + "─" * 200 + "┘",
    "sudoku": "0 0 0 0 0 0 0 0 0\n" * 9,
    "grid": ("0 " * 20 + "\n") * 20,
    "flat grid": "0 " * 400,
    "JSON grid": json.dumps(ZEROS),
    "indented JSON grid": json.dumps(ZEROS, indent=4),
    "JSON records": json.dumps([{"id": n, "name": "", "tags": []} for n in range(300)], indent=2),
    "boilerplate": "".join(f"    @property\n    def f{n}(self):\n        return None\n\n" for n in range(200)),
    "chorus": prose(1, 800) * 4,
    "lines": SENTENCE * 20,
    "numbered lines": "".join(f"{n}. {SENTENCE}" for n in range(200)),
    "half a character": "\ud83d",
}


@pytest.mark.parametrize("name", LEGITIMATE)
def test_repetition_that_someone_may_ask_for_is_no_loop(name):
    assert fires_at(f"Here it is:\n\n{LEGITIMATE[name]}\n\nAnything else?", piece=4) is None
