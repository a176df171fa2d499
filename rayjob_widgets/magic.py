"""``%%rayjob``, which runs a cell's code as a job."""

import argparse
import itertools
import logging
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.error import UsageError

from rayjob_widgets.client.client_arguments import client_and_cluster
from rayjob_widgets.client.clusters.codeflare_cluster import is_codeflare_cluster
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.calls.capture import capture, variable_problems
from rayjob_widgets.spec.calls.cell import parse_cell, undefined_names
from rayjob_widgets.spec.calls.function import call_modules
from rayjob_widgets.spec.calls.imports import imports_in
from rayjob_widgets.spec.job_fields import CALL_COMMAND
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.parsing.typed_text import parse_inputs
from rayjob_widgets.spec.pip import typed_packages

_logger = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See %%rayjob? for the options.")


def _parser() -> _Parser:
    parser = _Parser(
        prog="%%rayjob",
        description="Run this cell as a Ray job. job.result() is the value of its last line.",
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
    add("--use", nargs="+", action="extend", default=[], metavar="VARIABLE", help="of the notebook")
    add("--outputs", nargs="+", action="extend", default=[], metavar="PATTERN")
    add("--inputs", nargs="+", action="extend", default=[], metavar="NAME=PATH")
    add("--checkpoints", metavar="FOLDER")
    add("--restarts", metavar="N")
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
    client, cluster = _choose_client(fields.pop("client"), fields.pop("cluster"), variables)
    if cluster and not isinstance(client, KubeRayClient):
        raise InvalidInputError("--cluster needs a --client that is a KubeRayClient.")
    if (target := fields.pop("var")) and not target.isidentifier():
        raise InvalidInputError("--var takes the name of a variable.")
    if any("=" not in pair for pair in fields["env"]):
        raise InvalidInputError("--env takes NAME=VALUE.")
    fields["env"] = dict(pair.split("=", 1) for pair in fields["env"])
    fields["inputs"] = parse_inputs("\n".join(fields["inputs"]))
    fields["pip"] = typed_packages.parse_packages("\n".join(fields["pip"]))
    used = " ".join(fields.pop("use")).replace(",", " ").split()
    spec = _with_cell(
        JobSpec(f"{CALL_COMMAND}cell", **{**fields, "name": fields["name"] or "cell"}),
        cell,
        used,
        variables,
    )
    job = client.submit(spec, **({"cluster": cluster} if cluster else {}))
    if target:
        variables[target] = job
    return job


def _words(line: str) -> list[str]:
    """Splits the options. A comment begins only at a word's start, since URLs hold "#" too."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    return list(itertools.takewhile(lambda word: not word.startswith("#"), lexer))


def _choose_client(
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


def _with_cell(spec: JobSpec, cell: str, used: list[str], variables: dict[str, Any]) -> JobSpec:
    code = f"\n{cell}"  # A traceback's line numbers are then the cell's.
    tree = parse_cell(code)
    if unknown := [name for name in used if name not in variables]:
        raise InvalidInputError(f"The notebook has no variable {unknown[0]}. Run its cell first.")
    if missing := [name for name in undefined_names(code) if name not in used]:
        known = " ".join(name for name in missing if name in variables)
        fix = f"Add --use {known}, or set it in the cell." if known else "Set or import it there."
        raise InvalidInputError(f"The cell uses {', '.join(missing)} without setting it. {fix}")
    call = capture(None, {name: variables[name] for name in used})
    call.modules.update(imports_in(tree))
    for problem in variable_problems(call, {}):
        _logger.warning("%s", problem.message)
    return replace(spec, py_modules=call_modules(call, spec, Path.cwd(), code))
