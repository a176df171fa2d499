"""The form shows all that it will send, and sends all that it was given."""

import shutil
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.clusters import saved_targets
from rayjob_widgets.client.job_client import async_client
from rayjob_widgets.spec.cluster.placement import Placement, Queues
from rayjob_widgets.spec.export.python_code import to_script
from rayjob_widgets.widgets.form.cluster_section import ClusterSection
from rayjob_widgets.widgets.form.labels import LABELS
from rayjob_widgets.widgets.form.spec_fields import SpecFields
from tests.support.waiting import wait_until

CLUSTER = rw.ClusterSpec(
    workers=0,
    max_workers=2,
    cpu=(0.5, 2),
    head_memory="1500M",
    accelerators={"amd.com/gpu": 1},
    head_accelerators={"nvidia.com/gpu": 1},
    volumes=[{"name": "data", "secret": {"secretName": "s3"}}],
    env={"S3_SECRET": "planted", "A": "1"},
)


def texts(fields):
    return " ".join(field.input.value for field in fields)


def test_settings_without_a_field_are_shown_and_can_be_changed():
    variables = {"HF_TOKEN": "planted-1", "LICENCE": "planted-2", "EPOCHS": "3"}
    spec = rw.JobSpec(
        "true",
        py_modules=["tools"],
        metadata={"team": "vision"},
        runtime_env={"env_vars": variables},
        secrets=["LICENCE"],
    )
    form = SpecFields()
    form.write(spec)
    more = form.by_name["more"].input
    assert (form.read(), "planted" in texts(form.by_name.values())) == (spec, False)
    more.value = more.value.replace('"3"', '"4"')
    assert form.read().runtime_env == {"env_vars": {**variables, "EPOCHS": "4"}}
    more.value = ""
    assert form.read() == rw.JobSpec("true")


@pytest.mark.parametrize(("text", "words"), [("[1]", "Write JSON"), ('{"pip": []}', "not one of")])
def test_more_takes_only_its_settings(text, words):
    form = SpecFields()
    form.write(rw.JobSpec("true"))
    form.by_name["more"].input.value = text
    with pytest.raises(rw.InvalidInputError, match=words):
        form.read()


@pytest.mark.parametrize("queue", ["gpu", ""])
@pytest.mark.parametrize("offered", ["before", "after", "never"])
def test_a_place_comes_back_whole(queue, offered):
    place = Placement(CLUSTER, queue, deadline_seconds=60, retries=0, ttl_seconds=5)
    section, queues = ClusterSection(), Queues(["default", "gpu"], "default")
    if offered == "before":
        section.offer_places(queues, [])
    section.write(place)
    if offered == "after":
        section.offer_places(queues, [])
    (copy := ClusterSection()).restore(section.snapshot())
    assert (section.placement, copy.placement) == (place, place)
    assert "planted" not in texts(section.fields)


def section_with(**typed):
    section = ClusterSection()
    for field in section.fields:
        field.text = typed.get(field.name, "")
    return section


def test_a_clusters_draft_has_what_is_valid_and_names_the_rest():
    section = section_with(pull_secrets="Bad/Name", workers="2")
    next(field for field in section.fields if field.name == "env_from_secrets").take_draft("s3")
    place, problems = section.read_draft()
    assert (place.cluster.workers, place.cluster.env_from_secrets) == (2, ("s3",))
    assert [problem.field for problem in problems] == ["pull_secrets"]


def test_pod_settings_are_typed_as_lists_and_come_back_as_typed():
    typed = {
        "volumes": "data:/mnt/data, data:/again:ro",
        "tolerations": "gpu, spot=yes:NoSchedule",
        "node_selector": "nvidia.com/gpu.product=A100",
        "env_from_secrets": "s3, db",
        "pull_secrets": "registry",
    }
    place = section_with(**typed).placement
    cluster = place.cluster
    assert cluster.volumes == ({"name": "claim-0", "persistentVolumeClaim": {"claimName": "data"}},)
    assert cluster.volume_mounts[1] == {"name": "claim-0", "mountPath": "/again", "readOnly": True}
    spot = {"key": "spot", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}
    assert cluster.head_tolerations == ({"key": "gpu", "operator": "Exists"}, spot)
    (section := ClusterSection()).write(place)
    assert {field.name: field.text for field in section.fields if field.text} == typed


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("volumes", "data", "a claim and a path"),
        ("volumes", "a:/data, b:/data/", "Two volumes have the path /data"),
        ("tolerations", "gpu:Never", "one of NoSchedule"),
        ("node_selector", "zone", "key=value"),
        ("node_selector", "zone=a, zone=b", "one value of zone"),
    ],
)
def test_a_miswritten_list_says_how_to_write_it(name, text, words):
    with pytest.raises(rw.InvalidInputError, match=words):
        _ = section_with(**{name: text}).placement


def test_code_keeps_a_clusters_secrets_out():
    code = to_script(rw.JobSpec("true"), "rayjob_widgets.KubeRayClient()", Placement(CLUSTER))
    assert code.startswith("# Set these environment variables first: S3_SECRET\nimport os\n")
    assert ('os.environ["S3_SECRET"]' in code, "planted" in code) == (True, False)


def test_saved_targets_of_format_1_still_open(home):
    shutil.copytree(Path(__file__).parents[2] / "samples/targets_v1", home / "data")
    saved_targets.remember(saved_targets.SavedTarget("http://ray.example.com:8265"))
    assert [(target.server, target.namespace) for target in saved_targets.load()] == [
        ("http://ray.example.com:8265", None),
        ("https://api.example.com:6443", "team"),
    ]


@pytest.mark.parametrize(
    ("text", "shared", "grid"),
    [
        ("lr=0.1,0.01\nn=3", {"n": 3}, {"lr": [0.1, 0.01]}),
        ("opt=adam, sgd\nv=3.10,3.11", {}, {"opt": ["adam", "sgd"], "v": ["3.10", 3.11]}),
        ("ids='0,1'\nnet=[1, 2],[3]", {"ids": "0,1"}, {"net": [[1, 2], [3]]}),
        ("say=it's,isn't\npassword=a,bcdefg", {"password": "a,bcdefg"}, {"say": ["it's", "isn't"]}),
    ],
)
def test_commas_make_a_sweep_that_survives_an_edit_and_its_code(text, shared, grid):
    form = SpecFields()
    form.entrypoint.text, form.by_name["params"].text = "true", text
    form.by_name["max_parallel"].text = "2"
    spec, trials = form.read_request()
    assert (spec.params, trials.as_grid(), trials.max_parallel) == (shared, grid, 2)
    assert f"sweep of {len(trials.points)} jobs" in form.describe_sweep()
    (again := SpecFields()).write(spec, trials)
    again.by_name["params"].objects = {}
    assert again.read_request() == (spec, trials)
    client = "type('', (), {'submit_sweep': lambda _, spec, grid, max_parallel: grid})()"
    if "password" not in shared:
        exec(to_script(spec, client, None, trials), scope := {})
        assert scope["sweep"] == grid


@pytest.mark.parametrize("text", ["lr=0.1,", "lr=1,2 n=3", "a=" + "1," * 1000 + "1"])
def test_values_that_make_no_sweep_are_refused(text):
    (field := SpecFields().by_name["params"]).text = text
    assert not field.check()


@pytest.mark.parametrize("size", ["200Mi", "4Gi", "1536Mi", "500M"])
def test_a_size_comes_back_as_typed(size):
    form = SpecFields()
    form.write(spec := rw.JobSpec("true", memory=size))
    assert form.by_name["memory"].input.value == size
    code = to_script(spec, "rw.KubeRayClient()", Placement(rw.ClusterSpec(head_memory=size)))
    assert (code.count(f'memory="{size}"'), f"memory: {size}" in spec.to_yaml()) == (2, True)


def test_messages_name_a_field_by_its_label():
    fields = {field.name: field for field in ClusterSection().fields} | SpecFields().by_name
    assert {name: fields[name].input.description for name in LABELS} == LABELS
    for name in ("env_from_secrets", "ttl_seconds", "includes", "pull_secrets", "num_gpus"):
        fields[name].show_error(rw.InvalidInputError(f"{name} takes more than 'ttl_seconds'."))
        [problem] = fields[name].problems
        assert problem.message == f"{fields[name].input.description} takes more than 'ttl_seconds'."


def test_the_summary_names_every_variable_and_counts_the_rest_of_a_list(scripted):
    env = {f"VARIABLE_{number}": "a long value, with a comma" for number in range(6)}
    spec = rw.JobSpec("true", env=env, excludes=[f"folder-{number:03}/" for number in range(30)])
    form = rw.SubmitForm(rw.RayJobClient(scripted.address), spec)
    wait_until(lambda: "VARIABLE_4=…, VARIABLE_5=…<" in form._options._settings.value)
    assert "folder-009/ and 20 more<" in form._options._settings.value
    form.close()


def test_the_code_for_this_machine_needs_only_its_own_import():
    client = async_client(rw.LocalCluster.shared().client()).code()
    setup = to_script(rw.JobSpec("true"), client, None).partition("job = ")[0]
    exec(setup, scope := {})
    assert async_client(scope["client"]).target.is_local
