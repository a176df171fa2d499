"""Reports a loss that `lr` decides, and fails if that is negative.

With a folder in GATE, it marks its start there, and ends only once the folder has a file `open`.
"""

import os
import sys
import time
from pathlib import Path

lr = float(sys.argv[sys.argv.index("--lr") + 1])
for epoch in (1, 2, 3):
    print(f"epoch={epoch} loss={1 / epoch} val_loss={abs(lr) + abs(epoch - 2)}")
if gate := os.environ.get("GATE"):
    Path(gate, f"started {lr}").touch()
    while not Path(gate, "open").exists():
        time.sleep(0.05)
Path(os.environ["RAYJOB_OUTPUT_DIR"], "model.txt").write_text(f"lr {lr}")
if lr < 0 and not (gate and Path(gate, "mended").exists()):
    raise ValueError("lr must be positive")
