"""Every way in which a user's text reaches one of our own parsers."""

from pathlib import Path

import rayjob_widgets as rw
from rayjob_widgets.diagnosis.diagnose import Evidence, diagnose
from rayjob_widgets.logs.view.transcript import Transcript
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.secrets.detection import is_secret
from rayjob_widgets.spec.pip.typed_packages import parse_packages
from rayjob_widgets.widgets.core.secret_mask import SecretMask

PIECES = [
    *(
        "a",
        "A",
        "TOKEN",
        "é",
        "İ",
        "٣",
        "²",
        "\ud83d",
        "\0",
        "\x1b[",
        " ",
        "\t",
        "\n",
        "\r",
        "\x85",
    ),
    *"=:/@#$%&?*!|<>[]{}(),.;'\"\\-+_~`",
    *("0", "1", "9" * 30, "1e9", "E-01", "inf", "nan", "Gi", "m", "http://", "https://", "ray://"),
    *("::1", ":8265", "${A}", "${env:A}", "A=", "export ", "-r ", "-e ", "--index-url ", "=="),
    *(
        "version: 1\n",
        "entrypoint: ",
        "env:\n  ",
        "- ",
        "&a ",
        "*a",
        "!!",
        "python ",
        ".py",
        "loss=",
    ),
]


def _file(name, text):
    Path(name).write_bytes(text.encode(errors="replace"))
    return name


def _shown(**fields):
    spec = rw.JobSpec(**{"entrypoint": "true", **fields})
    return repr(spec), spec.check(), spec.to_yaml(), spec.to_python()


def _masked(text):
    mask = SecretMask(is_secret=is_secret, has_urls=True)
    return mask.reveal(mask.hide(text), "env")


def _diagnosed(text):
    for code in (None, 1, 127, 134):
        evidence = Evidence.of(text, code)
        diagnose(evidence), evidence.death, evidence.missing_paths, evidence.signs_of_a_lost_node


# They read and write in the current folder.
PARSERS = {
    "address": lambda text: rw.RayJobClient(text, verify=False),
    "API server": lambda text: rw.KubeRayClient("a", server=text, token="t", verify=False),
    "namespace": lambda text: rw.KubeRayClient(text, server="example.com", token="t", verify=False),
    "token": lambda text: rw.RayJobClient(
        "example.com", token=text, headers={"a": text}, verify=False
    ),
    "entrypoint": lambda text: _shown(entrypoint=text),
    "id": lambda text: _shown(submission_id=text, name=text),
    "count": lambda text: _shown(num_cpus=text),
    "whole number": lambda text: _shown(nodes=text),
    "memory": lambda text: _shown(memory=text),
    "cluster": lambda text: repr(rw.ClusterSpec(cpu=text)),
    "labels": lambda text: repr(rw.ClusterSpec(labels={text: text})),
    "variables": lambda text: _shown(env=text),
    "variable": lambda text: _shown(env={"A": text, "A_TOKEN": text}),
    "index": lambda text: _shown(pip_index_url=text),
    "trusted host": lambda text: _shown(pip_trusted_hosts=text),
    "packages": lambda text: _shown(pip=parse_packages(text)),
    "requirements": lambda text: _shown(pip=_file("requirements.txt", text)),
    "patterns": lambda text: _shown(working_dir=".", excludes=[text]),
    "folder": lambda text: _shown(py_modules=[f"a{text}"]),
    "job file": lambda text: rw.JobSpec.from_file(_file("job.yaml", f"version: 1\n{text}")),
    "JSON job file": lambda text: rw.JobSpec.from_file(_file("job.json", text)),
    "secret mask": _masked,
    "metrics": lambda text: MetricParser().feed(text.encode(errors="replace"), final=True),
    "terminal": lambda text: Transcript().add(text.encode(errors="replace"), final=True),
    "diagnosis": _diagnosed,
    "runtime_env": lambda text: _shown(runtime_env=_file("runtime_env.yaml", text)),
    "submit line": lambda text: _shown(entrypoint=f"ray job submit {text}"),
}
