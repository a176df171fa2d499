"""A command behaves under the runner as it does without."""

import json

import pytest

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import python, wait_for_output


def outcome(node, command, **fields):
    job = node.client.submit(rw.JobSpec(command, **fields))
    return job.wait(60).exit_code, (node.logs / f"job-driver-{job.id}.log").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        r"""printf 'a\r\377\n'; echo "it's $((1 + 1))" >&2; exit 3 # why""",
        "cat <<'E'\n$x `y` é\nE\necho $0 $#",
        "kill -9 $$",
        "kill -TERM $$",
        "trap '' USR1; kill -USR1 0; echo alive",
        "yes | head -1; grep SigIgn /proc/self/status; ls /proc/self/fd; pwd",
        "no-such-program",
        "env | grep -v -E '^(RAYJOB_|RAY_JOB_CONFIG|RAY_DEDUP|LC_CTYPE|OLDPWD|PYTHONPATH)' | sort",
        "python -c 'import sys; print(sys.path)'",
        "echo early; echo late > /dev/stdout",
    ],
)
def test_exit_code_and_output_are_the_same(node, command):
    assert outcome(node, command) == outcome(node, command, runner=False)


def test_only_the_users_own_command_and_modules_show(node, tmp_path):
    write_files(tmp_path, {"mine.py": "", "signal.py": "raise SystemExit('not the runner')"})
    command = "echo $RAYJOB_WIDGETS_HOOK"
    job = node.client.submit(rw.JobSpec(command, working_dir=".", py_modules=["mine.py"]))
    assert job.wait(60).entrypoint == command
    # That is what `ray.init()` checks its own settings against.
    assert len(json.loads(job.logs())["runtime_env"]["py_modules"]) == 1
    assert node.jobs[job.id].info["entrypoint"].endswith(f"; {command}")
    assert job.files() == {}


def test_submit_job_sends_what_rays_client_would(node):
    info = node.jobs[node.client.submit_job("true")].info
    assert (info["entrypoint"], info["runtime_env"], node.packages) == ("true", {}, {})
    with pytest.raises(rw.RayJobError, match="without the runner"):
        node.client.job(info["submission_id"]).result(60)


def test_a_second_run_does_not_find_the_first_ones_checkpoint(node, tmp_path):
    write_files(tmp_path, {"data": "old"})
    spec = rw.JobSpec("ls; cat data; touch checkpoint; echo new > data", working_dir=".")
    first, second = (outcome(node, spec.entrypoint, working_dir=".") for _ in range(2))
    assert first == second == (0, b"data\nold")
    # What a run wrote and did not send back stays on the node for a while.
    assert len([*node.folder.glob("rayjob_widgets/*/work/checkpoint")]) == 2


@pytest.mark.parametrize("lack", ["python3", "disk"])
def test_a_job_runs_where_the_runner_cannot(node, lack, caplog, tmp_path):
    if lack == "python3":
        node.env["PATH"] = str(tmp_path)
    else:
        (node.logs / "rayjob_widgets").touch()
    job = node.client.submit(rw.JobSpec("echo ran; exit 4", outputs=["model.pt"]))
    assert (job.wait(60).exit_code, job.logs(), job.files()) == (4, "ran\n", {})
    assert "The runner left nothing" in caplog.text


def test_a_container_image_goes_without_the_runner(node):
    spec = rw.JobSpec("true", runtime_env={"image_uri": "example.com/ray"}, outputs=["a"])
    assert "nothing can come back" in spec.check()[0].message
    assert node.jobs[node.client.submit(spec).id].info["entrypoint"] == "true"


@pytest.mark.parametrize("then", ["sys.exit()", "time.sleep(600)"])
def test_what_a_stop_handler_saves_comes_back(node, then):
    code = f"""
        import signal, sys, time
        def save(*_):
            time.sleep(0.5)
            with open("model.pt", "w") as file:
                file.write("weights")
            print("saved")
            {then}
        signal.signal(signal.SIGTERM, save)
        print("ready")
        time.sleep(600)
    """
    job = node.client.submit(rw.JobSpec(f"{python(code)}; true", outputs=["model.pt"]))
    wait_for_output(job, "ready")
    job.stop()
    assert job.wait(60).phase is rw.Phase.STOPPED
    assert job.logs().endswith("saved\n")
    assert (job.download("out") / "model.pt").read_text() == "weights"
