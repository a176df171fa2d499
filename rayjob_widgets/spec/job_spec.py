"""The description of a job."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self, TypeVar

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec import values
from rayjob_widgets.spec.checks.job import find_problems
from rayjob_widgets.spec.export import job_file, python_code
from rayjob_widgets.spec.job_fields import JobFields, PathLike
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.problem import Problem

_Spec = TypeVar("_Spec", bound="JobSpec")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class JobSpec(JobFields):
    """What to run, with which files, packages, variables and resources.

    Values are checked here, and files are read at each submit. A spec is frozen: make a
    variant with ``dataclasses.replace``.

    Args:
        entrypoint: A shell command, a function, or the path of a notebook.
        params: A function's keywords, a notebook's parameters, or the values of each ``{name}``
            in a command.
        outputs: Files, folders and patterns to bring back, such as ``"plots/*.png"``. What the
            job writes into the folder ``$RAYJOB_OUTPUT_DIR`` comes back as well.
        output_volume: A folder on the cluster, such as a mounted volume, that gets a copy of them.
            Checkpoints are kept there too.
        inputs: Up to 50 GB of data, by name in the job's folder: the path of a file or a folder,
            or an earlier ``Job`` for its outputs. ``"job://ID"`` names one by its id.
        checkpoints: A folder in the job's folder that outlives its node, and is there again at
            the next attempt, or after ``job.resubmit(resume=True)``.
        restarts: How often to start again after a node is lost. The job's own error ends it.
        name: Shown in the status, and the start of the job's id.
        working_dir: A folder or an archive to upload, or a remote URI. The job starts in it.
        py_modules: Folders, ``.py`` files, wheels, imported modules or URIs, to be importable.
        excludes: Patterns to leave out of the upload, as in ``.gitignore``.
        includes: Patterns to upload, whatever rule leaves them out.
        pip: The path of a requirements file, or a list of requirements.
        env: Variables: a dict, ``NAME=value`` lines, or the path of a ``.env`` file.
        secrets: Names of variables to mask, besides those that look secret.
        not_secrets: Names of variables or options that only look secret, and are not masked.
        pip_index_url: A package index to use in place of the cluster's.
        pip_extra_index_urls: Further indexes.
        pip_trusted_hosts: Hosts whose certificates pip does not check.
        num_cpus: CPUs for the entrypoint itself, such as ``2`` or ``"500m"``.
        num_gpus: GPUs for the entrypoint itself.
        memory: Memory for the entrypoint itself, in bytes or as ``"4Gi"``.
        resources: Custom resources for the entrypoint itself, such as ``{"TPU": 1}``.
        nodes: Run the entrypoint on this many nodes, as torchrun would.
        processes_per_node: How many ranks each node runs. Each gets the resources above.
        label_selector: Labels that the entrypoint's node must have.
        runtime_env: Ray's own dict for any other key, or the path of a YAML or JSON file of one.
        metadata: Text to store with the job.
        submission_id: The job's id. By default it is one such as ``train-4f2a9c``.
        runner: False sends the bare command, as Ray's client would. Only its log comes back.

    Raises:
        InvalidInputError: A value cannot be used. Its ``field`` names the argument.

    Example:
        >>> spec = JobSpec("python train.py", working_dir=".", pip=["torch"], num_gpus=1)
        >>> spec = JobSpec(train, params={"lr": 0.01}, outputs=["model.pt"])
    """

    def check(self, client: Any = None, *, cluster: Any = None) -> list[Problem]:
        """List what ``submit`` would refuse or warn of, errors first.

        Args:
            client: A client, or codeflare-sdk's ``Cluster``. If given, the job's resources are
                compared with what its cluster has.
            cluster: For a ``KubeRayClient``, the cluster as it would be given to ``submit``.
        """
        # Clients are a layer above, so they are found by name.
        compare: Callable[[JobSpec, object, object], list[Problem]] = resolve_name(
            "rayjob_widgets.client.client_arguments:capacity_problems"
        )
        return find_problems(self, Path.cwd()) + compare(self, client, cluster)

    def to_yaml(self) -> str:
        """Return the text of a job file. Secrets become references to environment variables.

        Raises:
            InvalidInputError: The job is a function, or holds something other than plain data.
        """
        return job_file.to_yaml(self)

    def to_python(self) -> str:
        """Return code that makes this job as ``spec``. It reads secrets from ``os.environ``."""
        return python_code.to_python(self)

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        """Read a job file, or the job in a RayJob manifest. A manifest's cluster is not read.

        Args:
            path: A YAML or JSON file, such as ``to_yaml`` writes.

        Raises:
            InvalidInputError: The file cannot be read, is not a job file, or refers to an
                environment variable that is not set.
        """
        file = local_path(values.text(path, "path"), Path.cwd())
        return load(cls, file, partial(_logger.warning, "%s"))


def load(kind: type[_Spec], file: Path, warn: Callable[[str], None]) -> _Spec:
    fields = job_file.read_fields(file, warn)
    try:
        return kind(**{"entrypoint": "", **fields})
    except InvalidInputError as error:
        raise InvalidInputError(f"In {file}: {error}") from None
