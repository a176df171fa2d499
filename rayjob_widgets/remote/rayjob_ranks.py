"""Runs on the cluster: starts a command once for each rank, as torchrun would.

    python -m rayjob_ranks NODES PROCESSES_PER_NODE RESOURCES_PER_NODE COMMAND

It needs only Ray. Output comes back through calls, since Ray's own forwarding drops lines
that several workers repeat, and the last lines of one that is killed.
"""

from __future__ import annotations

import json
import logging
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

# A helper watches a pipe, so that a rank and all its children end with the actor.
GUARD = (
    'exec 3<&0; { trap "" TERM; read _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & '
    'exec sh -c "$1" </dev/null 3<&-'
)
# A line, or one drawing of a progress bar.
PIECE = re.compile(rb"\r?[^\r\n]*\r?\n|\r?[^\r\n]+")
LONGEST_PIECE = 1 << 16
# After one rank fails, the others get this long to say their last.
GRACE_SECONDS = 1.0
LOOK_SECONDS = 0.1
# Stands for a rank in the event that says that the node's pod is evicted.
EVICTION = -1
EVICTED_CODE = 143
# Ray's health checks give up on a node within this time.
VERDICT_SECONDS = 90.0
# By Ray's NodeDeathInfo.Reason. The kernel reads these words if the cluster is gone.
FATES = {1: "was shut down", 2: "died", 3: "was preempted", 4: "was removed by the autoscaler"}


class RankSupervisor:
    """The actor that runs one node's ranks."""

    def __init__(self) -> None:
        # Bounded, so that a rank that prints too fast waits instead of filling memory.
        self.events: queue.Queue[tuple[int, bytes | int]] = queue.Queue(1000)
        self.meter: Any = None
        self.groups: list[int] = []
        self.is_terminating = False

    def terminate(self) -> None:
        """Sends SIGTERM, once, to every process of the ranks."""
        if not self.is_terminating:
            self.is_terminating = True
            for group in list(self.groups):
                with suppress(ProcessLookupError):  # It has just ended.
                    os.killpg(group, signal.SIGTERM)

    def usage(self) -> Any:
        from rayjob_runner.vitals.rank_usage import RankMeter

        self.meter = self.meter or RankMeter()
        return self.meter.latest

    def meeting_point(self) -> tuple[str, int]:
        with socket.socket() as free:
            free.bind((ray.util.get_node_ip_address(), 0))
            return free.getsockname()[:2]  # type: ignore[no-any-return]

    def start(self, command: str, variables: dict[str, Any]) -> tuple[int, str]:
        env = {"PYTHONUNBUFFERED": "1", **os.environ, **{k: str(v) for k, v in variables.items()}}
        process = subprocess.Popen(
            ["sh", "-c", GUARD, "sh", command],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.groups.append(process.pid)
        threading.Thread(
            target=self.supervise, args=(variables["RANK"], process), daemon=True
        ).start()
        return process.pid, ray.get_runtime_context().get_node_id()

    def supervise(self, rank: int, process: Any) -> None:
        reader = threading.Thread(target=self.forward, args=(rank, process), daemon=True)
        reader.start()
        code = process.wait()
        if self.is_terminating:  # The shell goes at once, while its children may be saving.
            reader.join()
        self.groups.remove(process.pid)
        process.stdin.close()
        reader.join(30)
        self.events.put((rank, code if code >= 0 else 128 - code))

    def forward(self, rank: int, process: Any) -> None:
        prefix, rest = f"\x1b[36m(rank{rank} pid={process.pid})\x1b[0m ".encode(), b""
        while chunk := process.stdout.read1(LONGEST_PIECE):
            rest += chunk
            end = max(rest.rfind(b"\n") + 1, rest.rfind(b"\r", 0, -1))
            if len(rest) - end > LONGEST_PIECE:
                end = len(rest)
            pieces, rest = PIECE.findall(rest[:end]), rest[end:]
            self.events.put((rank, b"".join(prefix + p.rstrip(b"\r\n") + b"\n" for p in pieces)))
        if rest:
            self.events.put((rank, prefix + rest + b"\n"))

    def news(self) -> list[tuple[int, bytes | int]]:
        mark = os.environ.get("RAYJOB_WIDGETS_EVICTION")
        if mark and os.path.isfile(mark) and not self.is_terminating:
            self.terminate()
            return [(EVICTION, socket.gethostname().encode())]
        try:
            first = self.events.get(timeout=0.5)
        except queue.Empty:
            return []
        return [first, *(self.events.get() for _ in range(self.events.qsize()))]


def start_supervisors(count: int, resources: dict[str, float]) -> list[Any]:
    """Reserve all nodes at once, so that no rank starts without the others."""
    group = ray.util.placement_group([resources] * count, strategy="SPREAD")
    if not group.wait(10):
        print(f"Waiting until {count} nodes have this free: {json.dumps(resources)}", flush=True)
        ray.get(group.ready())
    custom = dict(resources)
    needs = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    actor: Any = ray.remote(RankSupervisor)
    return [
        actor.options(
            **needs,
            memory=custom.get("memory"),
            resources={name: amount for name, amount in custom.items() if name != "memory"},
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, index),
        ).remote()
        for index in range(count)
    ]


def rank_recorder(nodes: list[Any], processes: list[tuple[int, str]]) -> Callable[[Any], None]:
    """Returns a function that records the ranks' events for the runner, if there is one."""
    if "RAYJOB_OUTPUT_DIR" not in os.environ:
        return lambda _events: None
    from rayjob_runner.faults import guarding
    from rayjob_runner.vitals.rank_usage import RankUsage
    from rayjob_runner.vitals.ranks import RankRecord

    def note(events: Any) -> None:
        with guarding("record the ranks"):
            record.note(events)
            usage.update()

    with guarding("record the ranks"):
        here = ray.get_runtime_context().get_node_id()
        firsts = processes[:: len(processes) // len(nodes)]
        away = [node for index, node in enumerate(nodes) if firsts[index][1] != here]
        record, usage = RankRecord(processes), RankUsage(away)
        return note
    return lambda _events: None


def is_lost(node_id: str, error: Exception) -> bool:
    """Whether the actor's node is dead. It waits, since Ray takes some time to decide that."""
    is_undecided = isinstance(error, ray.exceptions.ActorUnavailableError)
    give_up_at = time.monotonic() + (VERDICT_SECONDS if is_undecided else GRACE_SECONDS)
    while any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes()):
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.5)
    return True


def describe_node(node_id: str) -> str:
    """A dead node's name and fate, with a space ahead, as far as Ray knows them."""
    node: dict[str, Any] = next((node for node in ray.nodes() if node["NodeID"] == node_id), {})
    name, fate = node.get("NodeManagerHostname"), FATES.get(node.get("DeathReason", 0))
    return (f" {name}" if name else "") + (f", which {fate}" if fate else "")


class Termination:
    """Passes a stop, or one node's eviction, on to the ranks of all nodes."""

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes, self.is_due, self.has_begun = nodes, False, False
        self.deadline = float("inf")
        signal.signal(signal.SIGTERM, self.on_signal)

    def on_signal(self, *_: object) -> None:
        self.is_due = True  # Whoever sent it will kill this process in time.

    def note_eviction(self, pod: str) -> None:
        from rayjob_runner.stops import say_evicted

        if not self.is_due:
            self.is_due, self.deadline = True, time.monotonic() + say_evicted(pod)

    def pass_on(self) -> None:
        if self.is_due and not self.has_begun:
            self.has_begun = True
            for node in self.nodes:
                node.terminate.remote()


def follow(nodes: list[Any], processes: list[tuple[int, str]]) -> int:
    """Print the ranks' output until all have ended or one has failed, and return the exit code."""
    asked = {node.news.remote(): node for node in nodes}
    running, note = set(range(len(processes))), rank_recorder(nodes, processes)
    failure, code, deadline = "", 0, float("inf")
    termination = Termination(nodes)
    while running and time.monotonic() < min(deadline, termination.deadline):
        termination.pass_on()
        ready, _ = ray.wait(list(asked), timeout=LOOK_SECONDS)
        if not ready:
            continue
        node = asked.pop(ready[0])
        try:
            events: Any = ray.get(ready[0])
            asked[node.news.remote()] = node
        except ray.exceptions.RayActorError as error:
            per_node = len(processes) // len(nodes)
            node_id = processes[nodes.index(node) * per_node][1]
            if not is_lost(node_id, error):
                raise
            lost = {rank for rank in running if nodes[rank // per_node] is node}
            if lost and not failure:
                failure, code = (
                    f"Rank {min(lost)} was lost with its node{describe_node(node_id)}",
                    1,
                )
            running, events = running - lost, []
        if events and events[0][0] == EVICTION:
            termination.note_eviction(events.pop()[1].decode())
        note(events)
        for rank, event in events:
            if isinstance(event, bytes):
                sys.stdout.buffer.write(event)
                continue
            running.remove(rank)
            if event and not (failure or termination.is_due):
                failure, code = f"Rank {rank} exited with code {event}", event
        sys.stdout.flush()
        if failure:
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    if failure:
        print(f"{failure}, so all ranks were ended.")
    return EVICTED_CODE if termination.is_due else code


def main(node_count: int, per_node: int, resources: dict[str, float], command: str) -> int:
    ray.init(logging_level=logging.WARNING, log_to_driver=False)
    nodes = start_supervisors(node_count, resources)
    meeting_point: Any = ray.get(nodes[0].meeting_point.remote())
    shared = {
        "MASTER_ADDR": meeting_point[0],
        "MASTER_PORT": meeting_point[1],
        "WORLD_SIZE": node_count * per_node,
        "LOCAL_WORLD_SIZE": per_node,
        "GROUP_WORLD_SIZE": node_count,
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")
        or max(int(resources.get("CPU", 1) / per_node), 1),
    }
    starts = []
    for index, node in enumerate(nodes):
        for local in range(per_node):
            own = {"RANK": index * per_node + local, "LOCAL_RANK": local, "GROUP_RANK": index}
            starts.append(node.start.remote(command, {**shared, **own, "NODE_RANK": index}))
    return follow(nodes, ray.get(starts))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]), sys.argv[4]))
