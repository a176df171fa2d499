"""The sections for a ``JobSpec``'s options, with their labels and help."""

from collections.abc import Callable
from functools import partial
from html import escape

from rayjob_widgets.client.submit import result_checks
from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import is_secret
from rayjob_widgets.secrets.masking import EXPOSURE
from rayjob_widgets.spec.parsing import typed_text
from rayjob_widgets.spec.pip import typed_packages
from rayjob_widgets.spec.quantities import parse_whole
from rayjob_widgets.widgets.core.secret_mask import SecretMask
from rayjob_widgets.widgets.form.call_fields import ParamsField
from rayjob_widgets.widgets.form.field import Field
from rayjob_widgets.widgets.form.section import Section


def sections(folder: Field, is_for_a_command: Callable[[], bool]) -> list[Section]:
    return [
        _general_section(folder),
        _files_section(),
        _params_section(is_for_a_command),
        _inputs_section(),
        _outputs_section(),
        _checkpoints_section(),
        _environment_section(),
        _index_section(),
        _resource_section(),
    ]


def _params_section(is_for_a_command: Callable[[], bool]) -> Section:
    return Section(
        "Parameters",
        "One name=value on each line. They replace {name} in a command, are injected into a "
        "notebook, or are a function's keywords. Values with commas between them make a sweep of "
        "every combination; quote a value that has a comma of its own.",
        ParamsField(is_for_a_command),
        Field("max_parallel", "At once", "as many as fit", clean=_whole_or_none, is_short=True),
    )


def _general_section(folder: Field) -> Section:
    return Section(
        "General",
        "The folder is uploaded, and the job runs in it. Packages takes a requirements file, "
        "names, or a pasted pip install command.",
        folder,
        Field(
            "pip",
            "Packages",
            "requirements.txt, or names",
            parse=typed_packages.parse_packages,
            unparse=typed_packages.format_packages,
            is_multiline=True,
        ),
        Field("name", "Name", "optional"),
    )


def _whole_or_none(field: str, text: str) -> int | None:
    return parse_whole(text, field, least=1) if text.strip() else None


def _files_section() -> Section:
    lines = partial(Field, parse=typed_text.parse_lines, unparse="\n".join, is_multiline=True)
    return Section(
        "Files",
        "One pattern on each line, as in .gitignore. Include beats every rule that leaves out.",
        lines("excludes", "Exclude", "data/"),
        lines("includes", "Include", "model.pkl"),
    )


def _inputs_section() -> Section:
    return Section(
        "Inputs",
        "Up to 50 GB of data, one name=path on each line. The job finds it under that name in its "
        "folder, and only what the cluster lacks is sent. For an earlier job's outputs, write "
        "name=job://ID.",
        Field(
            "inputs",
            "Data",
            "data=~/datasets/cats",
            title="Inputs",
            parse=typed_text.parse_inputs,
            unparse=typed_text.format_inputs,
            is_multiline=True,
        ),
    )


def _checkpoints_section() -> Section:
    return Section(
        "Checkpoints",
        "What the job saves into this folder outlives its node, and is there again after a restart "
        "or Resume. It restarts only when a node is lost, never after an error of its own.",
        Field("checkpoints", "Saves into", "a folder, such as ckpt", title="Checkpoints"),
        Field("restarts", "Restarts", "0", is_short=True),
    )


def _outputs_section() -> Section:
    return Section(
        "Outputs",
        "Files, folders or patterns to bring back, one on each line. What the job writes into the "
        f"folder $RAYJOB_OUTPUT_DIR comes back too. {result_checks.EXPOSURE}",
        Field(
            "outputs",
            "Bring back",
            "model.pt",
            title="Outputs",
            parse=typed_text.parse_lines,
            unparse="\n".join,
            is_multiline=True,
        ),
        Field("output_volume", "Also copy to", "a volume on the cluster: /mnt/results"),
    )


def _environment_section() -> Section:
    variables = partial(Field, unparse=typed_text.format_variables, is_multiline=True)
    return Section(
        "Environment",
        f"One NAME=value on each line. Secrets are hidden when you leave the field. "
        f"{escape(EXPOSURE)}",
        variables(
            "env",
            "Variables",
            "EPOCHS=3, or the path of a .env file",
            mask=SecretMask(is_secret=is_secret),
        ),
        variables(
            "secrets",
            "Secrets",
            "NAME=value, hidden whatever the name",
            parse=partial(typed_text.parse_variables, field="secrets"),
            clean=_named_secrets,
            mask=SecretMask(is_secret=lambda _name, _value, _marks: True),
        ),
        Field("not_secrets", "Not secret", "names that only look secret", unparse=" ".join),
    )


def _named_secrets(field: str, given: dict[str, str]) -> dict[str, str]:
    # A pasted key that ends in "=" would pass for a name.
    if not all(value.strip("=") for value in given.values()):
        raise InvalidInputError("Write each secret as NAME=value.", field)
    return given


def _index_section() -> Section:
    return Section(
        "Package index",
        "pip does not check the certificates of trusted hosts.",
        Field(
            "pip_index_url",
            "Index URL",
            "https://pip.example.com/simple",
            is_multiline=True,
            mask=SecretMask(has_urls=True),
        ),
        Field(
            "pip_extra_index_urls",
            "Extra indexes",
            "separated by spaces",
            unparse=" ".join,
            is_multiline=True,
            mask=SecretMask(has_urls=True),
        ),
        Field("pip_trusted_hosts", "Trusted hosts", "pip.example.com", unparse=" ".join),
    )


def _resource_section() -> Section:
    return Section(
        "Resources",
        "Reserved for the entrypoint itself; its tasks and actors ask for their own. With nodes or "
        "processes, it runs once for each rank as under torchrun, and each reserves this much.",
        Field("num_cpus", "CPUs", "0", is_short=True),
        Field("num_gpus", "GPUs", "0", is_short=True),
        Field("memory", "Memory", "such as 4Gi", unparse=format_quantity, is_short=True),
        Field("nodes", "Nodes", "for distributed training", is_short=True),
        Field("processes_per_node", "Processes", "on each node", is_short=True),
        Field(
            "resources",
            "Custom",
            "such as TPU=1",
            title="Custom resources",
            parse=partial(typed_text.parse_variables, field="resources"),
            unparse=typed_text.format_variables,
            is_multiline=True,
        ),
    )
