"""How each parser's time grows with ten times the text: python -m benchmarks.parsers [NAME...]"""

import contextlib
import random
import sys
import tempfile
import time

import rayjob_widgets as rw
from tests.support.parsers import PARSERS, PIECES

SIZES = (4_000, 40_000)
# Below this, a ratio shows only noise.
LEAST_SECONDS = 0.002


def seconds(parse, text):
    began = time.process_time()
    with contextlib.suppress(rw.RayJobError):
        parse(text)
    return time.process_time() - began


def growth(parse, start, unit):
    texts = [start + unit * (size // len(unit)) for size in SIZES]
    small, large = (seconds(parse, text) for text in texts)
    if large > 10 * max(small, LEAST_SECONDS):  # A high ratio is taken again, in case of noise.
        small, large = (min(seconds(parse, text) for _ in range(3)) for text in texts)
    return large / max(small, LEAST_SECONDS), large, start, unit


def main():
    rng = random.Random(0)
    units = [*PIECES, *("".join(rng.choices(PIECES, k=3)) for _ in range(60))]
    for name in sys.argv[1:] or PARSERS:
        parse = PARSERS[name]
        cases = [growth(parse, start, unit) for start in ("", "A=", "http://") for unit in units]
        ratio, large, start, unit = max(cases)
        print(f"{name}: at worst {ratio:.0f}x, in {large:.2f} s, for {start!a} and then {unit!a}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
