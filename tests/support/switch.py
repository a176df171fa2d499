"""Runs inside the hosts' network: passes each connection from the tests on to one address there.

    python switch.py LISTENING_DESCRIPTOR HOST PORT

A socket stays in the network where it was made, so the tests' own network is never changed.
"""

import socket
import sys
import threading
from contextlib import suppress


def pump(source, target):
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def relay(client, address):
    with client, suppress(OSError), socket.create_connection(address) as server:
        for side in (client, server):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=pump, args=(client, server), daemon=True).start()
        pump(server, client)


def serve(listener, address):
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], address), daemon=True).start()


if __name__ == "__main__":
    descriptor, host, port = sys.argv[1:]
    arguments = socket.socket(fileno=int(descriptor)), (host, int(port))
    threading.Thread(target=serve, args=arguments, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # It ends with the tests, however they do.
