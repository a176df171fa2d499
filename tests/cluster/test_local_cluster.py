import ipaddress
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.clusters import ports
from tests.support.files import write_files
from tests.support.jobs import own_output, python, running
from tests.support.waiting import collect, wait_until

# Loaded by every Python process of the cluster, where the metadata calls would be made.
RECORD_CONNECTIONS = """\
import os, sys
def record(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    with open(os.environ["CONNECTIONS"], "a") as file:
        print(host, file=file)
sys.addaudithook(record)
"""
OWNER = """\
import json, sys, rayjob_widgets as rw
client = rw.LocalCluster().client()
job = client.submit(rw.JobSpec(sys.argv[1]))
while "home is /" not in job.logs():
    assert not job.status().phase.is_final, job.logs()
print(json.dumps([client.address(), job.id]), flush=True)
sys.stdin.read()
"""
JOB = """
    import os, subprocess, time, ray
    subprocess.run("sleep 600 &", shell=True, start_new_session=True)
    print("home is", ray.get(ray.remote(lambda: os.path.expanduser("~")).remote()))
    time.sleep(600)
"""


def is_loopback(host):
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host in {"localhost", "None"}


@pytest.mark.extended
def test_it_keeps_to_itself_and_goes_with_a_killed_owner(client, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    hooks = write_files(tmp_path / "hooks", {"sitecustomize.py": RECORD_CONNECTIONS})
    env = {
        **os.environ,
        "HOME": str(home),
        "PYTHONPATH": str(hooks),
        "CONNECTIONS": str(tmp_path / "connections"),
        "RAY_ADDRESS": "127.0.0.1:1",
    }
    # The product must see to these by itself.
    env.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    env.pop("RAY_USAGE_STATS_ENABLED", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, python(JOB)], env=env, **pipes) as owner:
        try:
            address, job_id = json.loads(owner.stdout.readline())
            processes = psutil.Process(owner.pid).children(recursive=True)
            listening, arguments = set(), []
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    sockets = process.net_connections()
                    listening |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
                    arguments += process.cmdline()
        finally:
            owner.kill()

    assert listening
    assert all(map(is_loopback, listening))
    contacted = set((tmp_path / "connections").read_text().split())
    assert contacted
    assert all(map(is_loopback, contacted)), contacted
    assert "600" in arguments  # The job's orphan was among the processes.
    # The system hands out ports from 32768 up, and could take one before Ray has bound it.
    chosen = [a for a in arguments if a.startswith(("--port=", "--ray-client-server-port="))]
    assert max(int(option.partition("=")[2]) for option in chosen) < 32768
    assert psutil.wait_procs(processes, timeout=60)[1] == []
    folder = next(a for a in arguments if a.startswith("--temp-dir=")).partition("=")[2]
    assert not Path(folder).exists()
    assert list(home.iterdir()) == []

    saved = rw.RayJobClient(address).job(job_id)
    assert (saved.wait(10).phase, saved.status().is_saved_copy) == (rw.Phase.LOST, True)
    assert f"home is {home}\n" in saved.logs()
    assert "may be missing" in saved.logs()
    # The tests' own Ray was running beside it all along.
    assert own_output(collect(client.submit(rw.JobSpec("echo alive")).tail())) == "alive\n"


def test_a_port_in_use_is_not_chosen(monkeypatch):
    [taken, free] = ports.free_ports(2)
    monkeypatch.setattr(ports, "_CANDIDATES", [taken, free])
    with socket.create_server(("127.0.0.1", taken)):
        assert ports.free_ports(2) == [free]


def test_nothing_starts_before_first_use():
    cluster = rw.LocalCluster()
    assert cluster.client().jobs() == cluster.client().list_jobs() == []
    with pytest.raises(rw.JobNotFoundError, match="has not started"):
        cluster.client().job("a")
    assert repr(cluster) == "<LocalCluster not running>"


def test_its_address_is_enough_within_its_own_process(cluster):
    job = rw.RayJobClient(cluster.address).submit(rw.JobSpec("command -v python"))
    assert own_output(collect(job.tail())) == f"{cluster._ray._process.supervisor.args[0]}\n"
    assert cluster.token not in repr([cluster, cluster.client(), job])


@pytest.mark.oldest
def test_a_module_that_is_hidden_from_ray_is_there_for_jobs(cluster):
    environment = Path(cluster._ray._process.supervisor.args[0]).parents[1]
    module = next(environment.glob("lib/*/site-packages")) / "rfc3987_syntax.py"
    module.write_text("")
    try:
        job = cluster.client().submit(rw.JobSpec(python("import rfc3987_syntax")))
        assert job.wait().phase is rw.Phase.SUCCEEDED
    finally:
        module.unlink()


def test_a_failed_start_gives_rays_reason(tmp_path, monkeypatch):
    write_files(tmp_path, {"ray/__init__.py": "raise ImportError('a broken install')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(rw.RayJobError, match=r"did not start.*a broken install"):
        rw.LocalCluster().start()


RAYLET_ABORTS = """\
import os, pathlib, sys
with open(os.environ["TRIES"], "a") as tries:
    tries.write("x")
folder = next(word for word in sys.argv if word.startswith("--temp-dir")).partition("=")[2]
logs = pathlib.Path(folder, "session_latest/logs")
logs.mkdir(parents=True)
(logs / "raylet.err").write_text("Check failed: Timed out waiting for file metrics_agent_port")
sys.exit("Some Ray subprocesses exited unexpectedly: raylet [exit code=-6]")
"""


def test_a_busy_machine_is_tried_again_and_named(tmp_path, monkeypatch):
    write_files(tmp_path, {"ray/__init__.py": "", "ray/scripts/scripts.py": RAYLET_ABORTS})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TRIES", str(tmp_path / "tries"))
    with pytest.raises(rw.RayJobError, match=r"missed Ray's time limit. The machine is too busy"):
        rw.LocalCluster().start()
    assert (tmp_path / "tries").read_text() == "xxx"


def test_more_than_this_machine_has_is_refused(cluster):
    client, spec = cluster.client(), rw.JobSpec("true", num_cpus=64)
    assert [problem.is_error for problem in spec.check(client)] == [True]
    with pytest.raises(rw.InvalidInputError, match=r"Needs 64 CPU .* cannot grow"):
        client.submit(spec)
    assert rw.history() == []


@pytest.mark.extended
def test_a_ray_that_dies_says_why_and_keeps_its_last_output(home):
    with rw.LocalCluster(num_cpus=1) as cluster:
        client = rw.RayJobClient(cluster.address)
        running(job := client.submit(rw.JobSpec("sleep 600")))
        processes = psutil.Process(cluster._ray._process.supervisor.pid).children(recursive=True)
        next(process for process in processes if process.name() == "raylet").kill()
        wait_until(lambda: not cluster._ray.is_running)
        assert "its raylet process was killed" in job.wait(60).reason
        with pytest.raises(rw.UnreachableError, match="its raylet process was killed") as caught:
            client.submit(rw.JobSpec("true"))
    assert str(log := home / "data/local-ray.log") in str(caught.value)
    assert "raylet [exit code=-9]" in log.read_text()
    assert cluster.token not in log.read_text()
