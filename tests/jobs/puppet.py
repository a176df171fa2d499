"""Prints what is added to a file, until a file beside it holds the exit code."""

import sys
import time
from pathlib import Path

feed = Path(sys.argv[1])
end = feed.with_suffix(".end")
with feed.open("rb") as source:
    while True:
        is_last_round = end.exists()
        sys.stdout.buffer.write(source.read())
        sys.stdout.flush()
        if is_last_round:
            sys.exit(int(end.read_text()))
        time.sleep(0.02)
