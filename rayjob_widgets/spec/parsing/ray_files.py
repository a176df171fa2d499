"""Reads the files that Ray and KubeRay have for a job: a runtime_env, and a RayJob manifest."""

import enum
from pathlib import Path
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote.rayjob_runner.protocol import PREFIX
from rayjob_widgets.spec.local_files import read_text
from rayjob_widgets.spec.parsing.data_file import parse_documents

RUNTIME_ENV_KEYS = frozenset(
    {"working_dir", "py_modules", "excludes", "pip", "uv", "conda", "env_vars", "config"}
    | {"image_uri", "container", "py_executable", "java_jars", "preload_modules", "nsight", "mpi"}
    | {"worker_process_setup_hook"}
)
CLUSTER_NOT_LOADED = (
    "Only the manifest's job is loaded. Its cluster's image, sizes and volumes are not, nor any "
    "file that a ConfigMap mounts. Give those as a cluster and a folder."
)
_AMOUNTS = {"entrypointNumCpus": "num_cpus", "entrypointNumGpus": "num_gpus"}


class Kind(enum.Enum):
    JOB_FILE = "a job file"
    RUNTIME_ENV = "a Ray runtime_env"
    CONDA = "a conda environment"
    MANIFEST = "a Kubernetes manifest"
    UNKNOWN = "none that is known"


def kind_of(documents: list[Any]) -> Kind:
    mappings = [document for document in documents if isinstance(document, dict)]
    if any({"kind", "apiVersion"} <= mapping.keys() for mapping in mappings):
        return Kind.MANIFEST
    keys = mappings[0].keys() if len(mappings) == len(documents) == 1 else set()
    if keys & {"version", "entrypoint"}:
        return Kind.JOB_FILE
    if keys & RUNTIME_ENV_KEYS:
        return Kind.RUNTIME_ENV
    return Kind.CONDA if "dependencies" in keys else Kind.UNKNOWN


def read_runtime_env(path: Path) -> dict[str, Any]:
    return parse_runtime_env(read_text(path, "runtime_env"), path)


def parse_runtime_env(text: str, source: object) -> dict[str, Any]:
    try:
        documents = parse_documents(text, source, is_runtime_env=True) or [{}]
    except InvalidInputError as error:
        raise InvalidInputError(str(error), "runtime_env") from None
    fixes = {
        Kind.JOB_FILE: "Load it with JobSpec.from_file.",
        Kind.MANIFEST: "JobSpec.from_file loads a RayJob's job.",
        Kind.CONDA: 'Give it as runtime_env={"conda": FILE}.',
    }
    if (kind := kind_of(documents)) in fixes:
        raise InvalidInputError(
            f"{source} is {kind.value}, and no runtime_env. {fixes[kind]}", "runtime_env"
        )
    if documents[1:] or not isinstance(documents[0], dict):
        raise InvalidInputError(
            f"{source} is no runtime_env, which has keys such as pip and env_vars.", "runtime_env"
        )
    return documents[0]


def manifest_fields(documents: list[Any], path: Path) -> dict[str, Any]:
    """The arguments of a ``JobSpec`` for the one RayJob among ``documents``."""
    objects = [document for document in documents if isinstance(document, dict)]
    rayjobs = [item for item in objects if item.get("kind") == "RayJob"]
    if len(rayjobs) != 1:
        kinds = shorten(", ".join(str(item.get("kind")) for item in objects), 100)
        raise InvalidInputError(
            f"{path} is a Kubernetes manifest of {kinds}. Only one with a single RayJob loads."
        )
    spec, metadata = (_mapping(rayjobs[0].get(key)) for key in ("spec", "metadata"))
    runtime_env = str(spec.get("runtimeEnvYAML") or "")
    if str(spec.get("entrypoint")).startswith(PREFIX) or "gcs://" in runtime_env:
        raise InvalidInputError(
            f"{path} is a RayJob manifest whose files were uploaded apart from it. Load the job "
            "by its id, or from a job file."
        )
    resources = parse_documents(str(spec.get("entrypointResources") or "{}"), path)
    return {
        "entrypoint": str(spec.get("entrypoint") or "").strip(),
        "name": metadata.get("name"),
        "runtime_env": parse_runtime_env(runtime_env, f"runtimeEnvYAML in {path}"),
        "metadata": spec.get("metadata"),
        "resources": next(iter(resources), None),
        **{field: spec.get(key) for key, field in _AMOUNTS.items()},
    }


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
