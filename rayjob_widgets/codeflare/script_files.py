"""Uploads a job's script alone when no working folder is given, as CodeFlare allows."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rayjob_widgets.spec.checks.entrypoint import script_of
from rayjob_widgets.spec.job_fields import command_of
from rayjob_widgets.spec.job_files import scratch_folder
from rayjob_widgets.spec.job_spec import JobSpec


@contextmanager
def with_script(spec: JobSpec, base: Path) -> Iterator[JobSpec]:
    script = script_of(command_of(spec))
    if spec.runtime_env.get("working_dir") or not script or not (base / script).is_file():
        yield spec
        return
    with scratch_folder() as folder:
        copy = Path(folder, script)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(base / script, copy)
        yield replace(spec, working_dir=folder)
