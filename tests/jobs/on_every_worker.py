"""Holds 300 MB in an actor on each worker host. Their pids may well be equal."""

import socket
import time

import ray


@ray.remote(num_cpus=0.1)
class Holder:
    def fill(self):
        self.ballast = b"x" * 300_000_000
        print("holding on", socket.gethostname())

    def spin(self):
        while True:  # the busy loop
            sum(range(100_000))
            time.sleep(0.01)


ray.init()
workers = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
places = [{f"node:{node['NodeManagerAddress']}": 0.01} for node in workers]
holders = [Holder.options(resources=place).remote() for place in places]
ray.get([holder.fill.remote() for holder in holders])
print("all are filled")
ray.get([holder.spin.remote() for holder in holders])
