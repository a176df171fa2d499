"""CodeFlare's ``DDPJobDefinition``."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rayjob_widgets.client.client_arguments import ClientOrCluster, client_and_cluster
from rayjob_widgets.client.clusters.codeflare_cluster import CodeFlareCluster, is_codeflare_cluster
from rayjob_widgets.client.job import Job
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec import values
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.quantities import parse_count


class DDPJobDefinition:
    """Runs ``script``, or the module ``m``, on ``j="<nodes>x<processes per node>"``.

    Its attribute ``spec`` is the ``JobSpec``.

    Args:
        script: The script to run.
        m: A module to run, in place of ``script``.
        script_args: Its arguments.
        name: The job's name.
        cpu: CPUs for each node.
        gpu: GPUs for each node.
        memMB: Megabytes of memory for each node.
        j: The number of nodes and of processes on each, such as ``"2x1"``.
        env: Environment variables.
        scheduler_args: ``requirements``, and ``working_dir``, by default the current folder.

    Raises:
        InvalidInputError: An argument cannot be used.

    Example:
        >>> job = DDPJobDefinition(script="train.py", j="2x1", gpu=1).submit(client)
    """

    def __init__(
        self,
        script: str | None = None,
        m: str | None = None,
        script_args: Sequence[object] | None = None,
        name: str | None = None,
        cpu: float | None = None,
        gpu: float | None = None,
        memMB: int | None = None,  # noqa: N803 - CodeFlare's name.
        *,
        j: str | None = None,
        env: Mapping[str, str] | None = None,
        scheduler_args: Mapping[str, str] | None = None,
    ) -> None:
        if bool(script) == bool(m):
            raise InvalidInputError("Give either script or m, a module, but not both.")
        shape = re.fullmatch(r"(?:([1-9]\d{0,5})x)?([1-9]\d{0,5})", str(j or "1x1").strip())
        if shape is None:
            raise InvalidInputError('Write j as nodes x processes per node, such as "2x1".', "j")
        options = values.mapping(scheduler_args, "scheduler_args")
        if unknown := sorted(options.keys() - {"requirements", "working_dir"}):
            raise InvalidInputError(
                f"scheduler_args takes requirements and working_dir. Remove {unknown[0]}."
            )
        target = [values.text(script, "script")] if script else ["-m", values.text(m, "m")]
        arguments = map(str, values.items(script_args, "script_args"))
        per_node = int(shape[2])

        def per_process(amount: object, field: str) -> float | None:
            return None if amount is None else parse_count(amount, field) / per_node

        self._has_shape = j is not None
        megabytes = per_process(memMB, "memMB")
        self.spec = JobSpec(
            shlex.join(["python", *target, *arguments]),
            name=name,
            working_dir=options.get("working_dir", "."),
            pip=options.get("requirements"),
            env=env or {},
            nodes=int(shape[1] or 1),
            processes_per_node=per_node,
            num_cpus=per_process(cpu, "cpu"),
            num_gpus=per_process(gpu, "gpu"),
            memory=int(megabytes * 1024**2) if megabytes else None,
        )

    def submit(self, client: ClientOrCluster | None = None, **options: Any) -> Job:
        """Submit the job, and return its handle.

        Args:
            client: Where to run it: a client, whose ``submit`` names the errors, or
                codeflare-sdk's ``Cluster``, whose workers are the default for ``j`` and ``gpu``.
            options: Further arguments of that ``submit``, such as ``cluster``.
        """
        given = client or options.get("cluster")
        client, name = client_and_cluster(given, "submit")
        cluster = given if name else options.get("cluster")
        spec = self._fitted_to(cluster) if is_codeflare_cluster(cluster) else self.spec
        return client.submit(spec, **options | ({"cluster": name} if name else {}))

    def _fitted_to(self, cluster: CodeFlareCluster) -> JobSpec:
        spec, config = self.spec, cluster.config
        requests = config.worker_extended_resource_requests.items()
        gpus = sum(
            int(n) for kind, n in requests if config.extended_resource_mapping[kind] == "GPU"
        )
        gpus = gpus if spec.num_gpus is None else 0
        if not self._has_shape:
            per_node = max(gpus or int(float(spec.num_gpus or 0)), 1)
            spec = replace(
                spec,
                nodes=max(config.num_workers, 1),
                processes_per_node=per_node,
                num_cpus=spec.num_cpus and float(spec.num_cpus) / per_node,
                num_gpus=spec.num_gpus and float(spec.num_gpus) / per_node,
                memory=spec.memory and int(spec.memory) // per_node,
            )
        return replace(spec, num_gpus=gpus / (spec.processes_per_node or 1)) if gpus else spec

    def __repr__(self) -> str:
        return f"<DDPJobDefinition {self.spec!r}>"
