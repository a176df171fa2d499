"""Trains for three epochs in each run, and then waits for $GATE/open. It saves after each epoch.

On SIGTERM it saves once more, slowly, and exits with 0. Each rank has a file of its own.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path


def train(name=""):
    state = Path("ckpt", f"state{os.environ.get('RANK', '')}")
    first = int(state.read_text()) + 1 if state.exists() else 0

    def save_and_leave(*_):
        time.sleep(float(os.environ.get("SAVE_SECONDS", 0)))
        state.write_text(str(first + 10))
        print("saved at the signal", flush=True)
        sys.exit(0)

    signal.signal(signal.SIGTERM, save_and_leave)
    data = Path("data").read_text() if Path("data").exists() else "nothing"
    print(f"{name} starts at {first} on {socket.gethostname()} with {data}", flush=True)
    for epoch in range(first, first + 3):
        print(f"epoch {epoch} loss={1 / (epoch + 1):.4f}", flush=True)
        state.write_text(str(epoch))
    print(f"epoch {first + 3} loss=9.5", flush=True)  # This one is never saved.
    while not (first or Path(os.environ["GATE"], "open").exists()):
        time.sleep(0.1)
    Path("model.txt").write_text(f"trained from {first}")
    return first


if __name__ == "__main__":
    train(*sys.argv[1:])
