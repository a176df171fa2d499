"""Real installs, from indexes that exist only on loopback."""

import pytest

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import own_output, python
from tests.support.pip_index import pip_index, server_tls, wheel
from tests.support.waiting import collect

pytestmark = pytest.mark.extended

SHOW_BUILD = "import rjwprivate; print(rjwprivate.BUILD)"


@pytest.mark.oldest
@pytest.mark.exhaustive
def test_changing_the_index_changes_what_is_installed(client, tmp_path, monkeypatch):
    local, content = wheel("rjwlocal", "")
    (tmp_path / local).write_bytes(content)
    files = {
        "mnist.py": f"import rjwlocal; {SHOW_BUILD}",
        "requirements.txt": f"-c pins.txt\nrjwprivate\n./{local}",
        "pins.txt": "rjwprivate==1.0",
    }
    monkeypatch.chdir(write_files(tmp_path, files))
    for build in ("first", "second"):
        with pip_index("rjwprivate", build) as index:
            job_id = client.submit_job(
                entrypoint="python mnist.py",
                runtime_env={
                    "working_dir": "./",
                    "pip": "requirements.txt",
                    "env_vars": {"PIP_INDEX_URL": index.address},
                },
            )
            assert own_output(collect(client.tail_job_logs(job_id))) == f"{build}\n"


def test_a_self_signed_index_needs_its_host_trusted(client):
    with (
        pip_index("other", "") as main,
        pip_index("rjwprivate", "secure", tls=server_tls(), login="me:planted") as extra,
    ):
        fields = {
            "pip": ["rjwprivate"],
            "env": {"PIP_INDEX_URL": main.address, "PIP_RETRIES": 0},
            "pip_extra_index_urls": [extra.address.replace("://", "://me:planted@")],
        }
        refused = client.submit(rw.JobSpec(python(SHOW_BUILD), **fields))
        status = refused.wait()
        assert status.phase is rw.Phase.FAILED
        assert "certificate" in status.message
        assert "planted" not in status.message + repr(client.get_job_info(refused.id))
        assert collect(refused.tail()) == ""

        trusted = rw.JobSpec(python(SHOW_BUILD), pip_trusted_hosts=["127.0.0.1"], **fields)
        assert own_output(collect(client.submit(trusted).tail())) == "secure\n"


def test_a_package_is_downloaded_once_and_never_for_another_index(client, tmp_path):
    def build_from(index, *packages):
        spec = rw.JobSpec(
            python(SHOW_BUILD),
            pip=["rjwprivate", *packages],
            pip_index_url=index.address,
            pip_trusted_hosts=["127.0.0.1"],
            output_volume=str(tmp_path),
        )
        job = client.submit(spec)
        assert "pip_install_options" not in client.get_job_info(job.id).runtime_env["pip"]
        return own_output(collect(job.tail()))

    with pip_index("rjwprivate", "first", others=["rjwsmall"]) as index:
        assert build_from(index) == "first\n"
        size = index.downloads.pop("rjwprivate")
        assert build_from(index, "rjwsmall") == "first\n"
        assert (size > 0, list(index.downloads)) == (True, ["rjwsmall"])
    with pip_index("rjwprivate", "second") as index:
        assert build_from(index) == "second\n"
    assert len(list((tmp_path / "pip-cache").iterdir())) == 2
