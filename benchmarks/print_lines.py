"""The benchmarks' job: prints 100-byte lines that hold their number and the time."""

import argparse
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("count", type=int)
parser.add_argument("--per-second", type=float, default=float("inf"))
parser.add_argument("--metrics", action="store_true", help="print lines of metrics instead")
options = parser.parse_args()

batch = int(min(max(options.per_second / 100, 1), 1000))
began = time.time()
for start in range(0, options.count, batch):
    time.sleep(max(0, began + start / options.per_second - time.time()))
    rest = f"at {time.time():.4f} ".ljust(85, ".")
    numbers = range(start, min(start + batch, options.count))
    if options.metrics:
        lines = (f"step={n} loss={1 / (n + 1):.6f} acc={n % 97 / 97:.4f}\n" for n in numbers)
    else:
        lines = (f"line {number:08} {rest}\n" for number in numbers)
    sys.stdout.write("".join(lines))
