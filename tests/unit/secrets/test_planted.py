"""Plants a secret in each place that takes one, and looks for it in all that we emit."""

import json
import logging
import os
import random
import re
import shlex
import string
from pathlib import Path
from urllib.parse import quote

import ipywidgets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayjob_widgets as rw
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.comparison.params import given_params, params_of
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.secrets.detection import secrets_in
from rayjob_widgets.secrets.masking import MASK, mask_text
from rayjob_widgets.spec.export.python_code import to_script
from rayjob_widgets.spec.job_fields import job_secrets
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.widgets.view.job_view import JobView
from tests.support.kernels import forget_everything, new_kernel
from tests.support.waiting import wait_until
from tests.support.widgets import send_all

# No escape changes a secret's two ends, so finding either is a leak.
HEAD, TAIL = "Zq7x", "Wv3k"
AWKWARD = "\\'\"$ &;%#:/@=+<é😀`{"
secrets = st.text(AWKWARD + string.ascii_letters, max_size=8).map(lambda t: HEAD + t + TAIL)
q = shlex.quote


def word(secret):
    """For a place whose syntax allows no odd characters."""
    return re.sub(r"[^A-Za-z0-9+=/]", "", secret)


def command(text):
    return lambda s: {"entrypoint": text.replace("QUOTED", q(s)).replace("WORD", word(s))}


def filled(text, value=str):
    return lambda s: {"entrypoint": text, "params": {"k": value(s)}}


PLACES = {
    "variable": lambda s: {"env": {"DB_PASS": s}},
    "declared": lambda s: {"env": {"LICENCE": s}, "secrets": ["LICENCE"]},
    "variable in the command": lambda s: {"entrypoint": f"a {q(s)}", "env": {"HF_TOKEN": s}},
    "option in a variable": lambda s: {"env": {"ARGS": f"--password {q(s)}"}},
    "JSON in a variable": lambda s: {"env": {"CONFIG": json.dumps({"api_key": s})}},
    "runtime_env": lambda s: {"runtime_env": {"env_vars": {"HF_TOKEN": s}}},
    "metadata": lambda s: {"metadata": {"api_key": s}},
    "index": lambda s: {"pip_index_url": f"https://me:{quote(s, safe='')}@example.com/simple"},
    "ranks": lambda s: {"entrypoint": f"a --token {q(s)}", "processes_per_node": 2},
    **{
        text: command(text)
        for text in (
            "DB_PASS=QUOTED a",
            "export PGPASSWD=QUOTED; a",
            "a --passphrase QUOTED",
            "a --db-pass=QUOTED",
            "a --client-secret \\\n  QUOTED",
            "a db.password=QUOTED",
            "java -Dtrust.password=QUOTED",
            "sh -c 'a --pwd WORD' 'b'",
            "python -c \"login(token='WORD')\"",
            'a --config \'{"auth": "WORD"}\'',
            "curl -H 'Authorization: Bearer WORD' a",
            'curl -H "authorization:Basic WORD" a',
            "curl -H 'X-Api-Key: WORD' a",
            "curl -H 'Cookie: a=1; session=WORD' a",
            "curl -u me:WORD a",
            "curl 'https://example.com/?key=WORD&a=1'",
            "mysql -u me -pWORD",
            "wandb login WORD",
        )
    },
    **{
        text: filled(text)
        for text in (
            "a --api-key {k}",
            'a --token="{k}"',
            "DB_PASS={k} a",
            'curl -H "Authorization: Bearer {k}"',
        )
    },
    "filled URL": filled("a https://me:{k}@example.com", lambda s: quote(s, safe="")),
}


def assert_hidden(*emitted):
    text = repr(emitted)
    assert not re.findall(f".{{0,60}}(?:{HEAD}|{TAIL}).{{0,30}}", text)


def spec_with(place, secret):
    return rw.JobSpec(**{"entrypoint": "a", **PLACES[place](secret)})


def stored_files(home):
    return [path.read_bytes() for path in home.rglob("*") if path.is_file()]


def widget_state():
    return ipywidgets.Widget.get_manager_state()


def printed(secret):
    """As a job might print it."""
    forms = [secret, {"a": secret}, [f'"{secret}'], secret.encode(), json.dumps(secret), q(secret)]
    forms += [quote(secret), quote(secret, safe=""), repr(json.dumps([secret]))]
    return "".join(f"{form}\n" for form in forms)


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=10)
@given(secret=secrets)
def test_a_spec_shows_no_secret(place, secret):
    spec = spec_with(place, secret)
    assert_hidden(repr(spec), spec.to_yaml(), spec.to_python(), spec.check())


@given(secrets, st.integers(0, 12))
def test_no_escape_or_cut_reveals_a_secret(secret, cut):
    assert_hidden(mask_text(printed(secret), [secret]))
    assert_hidden(mask_text(f"a {secret[:cut]}… …{secret[-cut:]} b", [secret]))


@pytest.mark.parametrize("place", PLACES)
async def test_a_run_keeps_no_secret_and_never_runs_with_a_mask(world, home, caplog, place):
    caplog.set_level(logging.DEBUG, "rayjob_widgets")
    secret = HEAD + "".join(random.Random(place).sample(AWKWARD, 6)) + TAIL
    spec = spec_with(place, secret)
    job, remote = await world.running(spec)
    sent = remote.info["entrypoint"], remote.info["runtime_env"].get("env_vars")
    is_whole = "WORD" not in place and place != "filled URL"
    remote.say(output := printed(secret if is_whole else job_secrets(spec)[0]))
    remote.info["message"] = f"Job failed.\n{output}"
    remote.end("FAILED", 1)
    status = await job.wait()
    assert_hidden(status, status.message, params_of(job.status), given_params(job.status))
    assert_hidden(await job.logs(), caplog.text, stored_files(home))

    await forget_everything()
    again = await world.client().job(status.job_id)
    again = world.ray.jobs[(await AsyncRerun(again).resubmit("current", Feedback())).status.job_id]
    assert (again.info["entrypoint"], again.info["runtime_env"].get("env_vars")) == sent

    await forget_everything()
    world.ray.jobs.clear()
    with pytest.raises(rw.InvalidInputError, match="is masked"):
        await AsyncRerun(async_job(rw.history()[0])).resubmit("current", Feedback())
    assert not world.ray.jobs
    assert_hidden(caplog.text, stored_files(home))


def test_a_form_holds_no_secret_and_gives_each_back():
    form = rw.SubmitForm(rw.LocalCluster().client(), rw.JobSpec("a"))
    send_all(form)
    values = []
    for field in form._fields.by_name.values():
        field.input.observe(lambda change: values.append(change.new), "value")
    for place in PLACES:
        spec = spec_with(place, HEAD + "".join(random.Random(place).sample(AWKWARD, 6)) + TAIL)
        form._fields.write(spec)
        assert form._fields.read() == spec
        rw.client.loop.call(form._options.summarize)
        values.append(form._options._settings.value)
    assert_hidden(values, widget_state())
    form.close()


def test_a_typed_value_is_hidden_once_the_command_shows_it_to_be_secret():
    form = rw.SubmitForm(rw.LocalCluster().client(), rw.JobSpec("a {k}"))
    fields = form._fields.by_name
    fields["params"].input.value = f"k={HEAD}"
    fields["entrypoint"].input.value = "a --api-key {k}"
    wait_until(lambda: fields["params"].input.value == f"k={MASK}")
    assert form._fields.read().params == {"k": HEAD}
    form.close()


def test_a_sweeps_secrets_reach_its_trials_alone(node, home):
    keys = [f"{HEAD}'\\{number}{TAIL}" for number in (1, 2)]
    spec = rw.JobSpec("printf '%s\\n' --api-key {k} | tee /dev/stderr | rev; exit 1")
    sweep = node.client.submit_sweep(spec, {"k": keys})
    sweep.wait(100)
    logs = [job.logs() for job in sweep.jobs]
    assert all(key[::-1] in log for key, log in zip(keys, logs, strict=True))
    assert_hidden(logs, sweep.results(), [job.status() for job in sweep.jobs])
    assert_hidden(to_script(spec, "client", None, Trials.of({"k": keys}, None)))
    new_kernel()
    assert_hidden(stored_files(home), stored_files(node.folder / "py_modules_files"))


def test_a_functions_secret_argument_is_masked_even_where_it_is_cut(node, home):
    def train(api_key):
        print({"key": api_key})
        return ["x" * 1985, api_key]

    job = node.client.run(train, api_key=f"{HEAD}\\abcdefghijklmnop{TAIL}")
    job.wait(100)
    send_all(view := JobView(job))
    wait_until(lambda: "xxx" in view.files._value.value)
    assert "{'key': '***" in job.logs()
    assert_hidden(job, job.logs(), widget_state(), [p.read_text() for p in home.rglob("*.json")])
    view.close()


def test_secrets_of_one_name_each_come_back_from_their_own_variable(tmp_path, monkeypatch):
    logins = {"a": {"password": "first-1"}, "b": {"password": "second-2"}}
    spec = rw.JobSpec("a --pass {k}", params={"k": "third-3"}, runtime_env={"logins": logins})
    Path(path := tmp_path / "job.yaml").write_text(spec.to_yaml())
    variables = {"password": "first-1", "password_2": "second-2", "PASS": "third-3"}
    monkeypatch.setattr(os, "environ", {**os.environ, **variables})
    assert rw.JobSpec.from_file(path) == spec


def test_a_short_secret_is_hidden_only_beside_its_name():
    spec = rw.JobSpec("DB_PASS=abc python abc.py --pin-password {k}", params={"k": 123})
    assert "DB_PASS=•••••• python abc.py" in repr(spec)
    assert "123" not in repr(spec) + spec.to_yaml()


@pytest.mark.parametrize(
    "words",
    [
        *("--max-tokens 512", "--tokenizer gpt2", "--max_new_tokens=1024", "--num-token 5000"),
        *("--pad-token [PAD]", "--image-token '<image>'", "--token-pooling mean", "--key name"),
        *("--token $HF_TOKEN", '--token "${HF_TOKEN}"', '--token "$(cat a)"', "--token --fast"),
        *("--token-file a.txt", "--ssh-key ~/.ssh/id_rsa", "--password-stdin example.com"),
        *("--first-pass train", "-pass 1", "--no-auth a.py", "--passes 1000", "--bypass cache"),
        *("--author me-1", "--keyword ray-2", "--use-auth-token true", "--path a/b", "-u a:b"),
        *("TOKENIZERS_PARALLELISM=false", "model.pad_token_id=50256", "--sort-key {name}"),
        *('-H "Authorization: Bearer $TOKEN"', "-H 'Content-Type: text/csv'", "--max-token {n}"),
        *("'the token: lost'", "-c \"login(token=os.environ['A'])\"", "'standard Bearer bonds'"),
    ],
)
def test_ordinary_words_are_left_alone(words):
    spec = rw.JobSpec(f"python a.py {words}", params={"name": "loss", "n": 4096})
    assert (secrets_in(spec.entrypoint), job_secrets(spec)) == ([], [])
    assert MASK not in repr(spec)
