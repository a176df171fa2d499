"""``python -m rayjob_sweep COUNT [EARLIER NUMBERS] LABEL``.

A retry names the sweep that it follows, and the trials that it runs. The label is for people.
"""

import json
import os
import signal
import sys
from pathlib import Path

from ..rayjob_runner.dashboard import Dashboard
from ..rayjob_runner.protocol import OUTPUT_VARIABLE
from . import FOLDER, PLAN
from .coordinator import Coordinator


def main() -> int:
    count, *retry, _label = sys.argv[1:]
    numbers = map(int, retry[1].split(",")) if retry else range(1, int(count) + 1)
    if not (outputs := os.environ.get(OUTPUT_VARIABLE)):
        sys.exit("The sweep cannot report on its trials, since the runner did not start.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    plan = json.loads((FOLDER / PLAN).read_bytes())
    return Coordinator(Dashboard(), plan, numbers, Path(outputs)).run()


if __name__ == "__main__":
    sys.exit(main())
