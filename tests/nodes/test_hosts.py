"""The hosts are as far apart as real ones, or the other tests here would prove nothing."""

import pytest

import rayjob_widgets as rw
from tests.support.jobs import own_output, python

pytestmark = pytest.mark.extended


def test_each_host_has_its_own_name_address_and_disk(hosts, client):
    command = python("""
        import os, ray, socket, tempfile
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
        open(mark := f"{tempfile.gettempdir()}/mark", "w").close()

        @ray.remote(num_cpus=0)
        def look():
            return socket.gethostname(), ray.util.get_node_ip_address(), os.path.exists(mark)

        ray.init(logging_level="error")
        for node in [node["NodeID"] for node in ray.nodes() if node["Alive"]]:
            print(*ray.get(look.options(scheduling_strategy=On(node, soft=False)).remote()))
    """)
    job = client.submit(rw.JobSpec(command, runner=False))
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    expected = {f"{h.name} {h.ip} {h is hosts.head}" for h in [hosts.head, *hosts.workers]}
    assert expected <= set(own_output(job.logs()).splitlines())


def test_a_worker_can_be_removed_and_another_takes_its_place(hosts):
    (gone := hosts.workers[0]).remove()
    hosts.replenish()
    assert gone not in hosts.workers
    assert [host.record["state"] for host in (gone, *hosts.workers)] == ["DEAD", "ALIVE", "ALIVE"]
