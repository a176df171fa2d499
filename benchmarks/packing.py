"""Time and memory to read and pack 5,000 and 50,000 files, each in a new process."""

import json
import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import rayjob_widgets as rw
from rayjob_widgets.spec import job_files

COUNTS = (5_000, 50_000)
FILES_PER_FOLDER = 500


def fill(root, count):
    rng = random.Random(0)
    for number in range(count):
        folder = root / f"part-{number // FILES_PER_FOLDER}"
        folder.mkdir(exist_ok=True)
        (folder / f"file-{number}.txt").write_text(rng.randbytes(500).hex())
    (root / ".gitignore").write_text("*.pkl\nlogs/\n")


def pack(root):
    spec = rw.JobSpec("true", working_dir=root)
    with tempfile.TemporaryDirectory() as scratch:
        job_files.pack(job_files.scan(spec, root), Path(scratch))


def measure(root):
    began = time.perf_counter()
    pack(root)
    seconds = time.perf_counter() - began
    tracemalloc.start()
    pack(root)
    return seconds, tracemalloc.get_traced_memory()[1]


def main():
    results = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as root:
            fill(Path(root), count)
            command = [sys.executable, "-m", "benchmarks.packing", root]
            results.append(json.loads(subprocess.check_output(command)))
        print(f"{count:,} files: {results[-1][0]:.2f} s, {results[-1][1] / 1e6:.2f} MB at the peak")
    (small_time, small_peak), (large_time, large_peak) = results
    print(f"Time {large_time / small_time:.1f}x, memory {large_peak / small_peak:.1f}x")


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1])))) if sys.argv[1:] else main()
