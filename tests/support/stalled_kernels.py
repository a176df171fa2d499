"""A remedy for ipykernel 7.3, which workbenches have.

It overlooks a request that arrives while it sends a reply, and every later one from that client,
until another client connects: https://github.com/ipython/ipykernel/issues/1554
"""

import json
import threading
from contextlib import ExitStack, contextmanager, suppress

import zmq

_INTERVAL_SECONDS = 2


@contextmanager
def waking_kernels(runtime_folder):
    """Keep connecting to each kernel of a server. Nothing is sent, so no kernel's state changes."""
    done = threading.Event()

    def wake():
        with zmq.Context() as context:
            while not done.is_set():
                with ExitStack() as sockets:
                    for address in _shell_addresses(runtime_folder):
                        sockets.enter_context(context.socket(zmq.DEALER)).connect(address)
                    done.wait(_INTERVAL_SECONDS)

    thread = threading.Thread(target=wake, name="waking kernels", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _shell_addresses(runtime_folder):
    for path in runtime_folder.glob("kernel-*.json"):
        with suppress(FileNotFoundError, json.JSONDecodeError):  # It is ending, or starting.
            yield "tcp://{ip}:{shell_port}".format_map(json.loads(path.read_text()))
