"""``%%rayjob``, which runs a cell's code as a job."""

import argparse
import ast
import itertools
import shlex
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.error import UsageError

from rayjob_widgets.client.codeflare_cluster import is_codeflare_cluster
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.places import client_and_cluster
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.job_files import scratch_folder
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.pip import typed_packages

_MODULE = "notebook_cell"
# Each cell's code stays on disk until the kernel ends, so that its job can be run again.
_folders: list[object] = []


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See %%rayjob? for the options.")


def _parser() -> _Parser:
    parser = _Parser(
        prog="%%rayjob",
        description="Run this cell's code as a Ray job. It sees none of the notebook's variables.",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--client", metavar="VARIABLE", help="by default as for JobConsole()")
    add("--cluster", help="a RayCluster, for a KubeRayClient; by default a new one")
    add("--name")
    add("--folder", dest="working_dir", help="a folder to upload; by default none")
    add("--pip", nargs="+", action="extend", default=[], help="packages, or a requirements file")
    add("--index", dest="pip_index_url", metavar="URL")
    add("--env", nargs="+", action="extend", default=[], metavar="NAME=VALUE")
    add("--cpus", dest="num_cpus")
    add("--gpus", dest="num_gpus")
    add("--memory")
    add("--nodes")
    add("--processes", dest="processes_per_node", help="on each node")
    add("--var", metavar="VARIABLE", help="where to store the Job")
    return parser


def register(shell: Any) -> None:
    def rayjob(line: str, cell: str) -> Job:
        try:
            return _run(line, cell, shell.user_ns)
        except RayJobError as error:
            raise UsageError(str(error)) from None

    rayjob.__doc__ = _parser().format_help()
    shell.register_magic_function(rayjob, "cell")


def _run(line: str, cell: str, variables: dict[str, Any]) -> Job:
    try:
        fields = vars(_parser().parse_args(_words(line)))
    except ValueError:
        raise UsageError("A quote in the options is not closed.") from None
    client, cluster = _place(fields.pop("client"), fields.pop("cluster"), variables)
    if cluster and not isinstance(client, KubeRayClient):
        raise InvalidInputError("--cluster needs a --client that is a KubeRayClient.")
    if (target := fields.pop("var")) and not target.isidentifier():
        raise InvalidInputError("--var takes the name of a variable.")
    if any("=" not in pair for pair in fields["env"]):
        raise InvalidInputError("--env takes NAME=VALUE.")
    fields["env"] = dict(pair.split("=", 1) for pair in fields["env"])
    fields["pip"] = typed_packages.parse_packages("\n".join(fields["pip"]))
    spec = JobSpec(
        f"python -m {_MODULE}",
        py_modules=[_saved(cell)],
        **{**fields, "name": fields["name"] or "cell"},
    )
    job = client.submit(spec, **({"cluster": cluster} if cluster else {}))
    if target:
        variables[target] = job
    return job


def _words(line: str) -> list[str]:
    """A comment begins only where a word would, since URLs hold "#" too."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    return list(itertools.takewhile(lambda word: not word.startswith("#"), lexer))


def _place(
    name: str | None, cluster: str | None, variables: dict[str, Any]
) -> tuple[JobClient, str | None]:
    if name is None and is_codeflare_cluster(variables.get(cluster or "")):
        name, cluster = cluster, None
    if name is None:
        return RayJobClient(create_cluster_if_needed=True), cluster
    if not (isinstance(given := variables.get(name), JobClient) or is_codeflare_cluster(given)):
        raise InvalidInputError(
            "--client takes the name of a variable that holds a client, or codeflare-sdk's Cluster."
        )
    client, own_cluster = client_and_cluster(given, "--client")
    return client, cluster or own_cluster


def _saved(cell: str) -> Path:
    code = f"\n{cell}"  # A traceback's line numbers are then the cell's.
    try:
        ast.parse(code)
    except SyntaxError as error:
        raise InvalidInputError(
            f"Line {error.lineno} is not plain Python: {error.msg}. A job cannot use % or ! lines."
        ) from None
    folder = scratch_folder()
    _folders.append(folder)
    path = Path(folder.name, f"{_MODULE}.py")
    path.write_text(code, "utf-8")
    return path
