"""Puts the form's labels in place of the names that a message has for arguments."""

import re
from collections.abc import Mapping

from rayjob_widgets.widgets.core.advice import for_a_form

# The arguments whose names are no ordinary words.
LABELS = {
    "working_dir": "Folder",
    "max_parallel": "At once",
    "output_volume": "Also copy to",
    "not_secrets": "Not secret",
    "pip_index_url": "Index URL",
    "pip_extra_index_urls": "Extra indexes",
    "pip_trusted_hosts": "Trusted hosts",
    "num_cpus": "CPUs",
    "num_gpus": "GPUs",
    "processes_per_node": "Processes",
    "env_from_secrets": "Connections",
    "idle_minutes": "Keep warm",
    "ttl_seconds": "Keep for",
    "head_cpu": "Head CPUs",
    "head_memory": "Head RAM",
    "node_selector": "Node labels",
    "pull_secrets": "Pull secrets",
    "service_account": "Run as",
    "deadline_seconds": "Deadline",
}
# Not within a path, a quotation or a piece of code, which are the user's own.
_ARGUMENT = re.compile(rf"""(?<![\w./'"`{{(-])({"|".join(LABELS)})(?![\w/='"`}}-]|\.\w)""")
_SUBJECT = re.compile(r"^(?:A name in )?(\w+)(?= (?:takes|names|holds|is over) )")


def in_labels(message: object, others: Mapping[str, str]) -> str:
    """``others`` has the labels of more arguments, which count as a sentence's subject."""
    text = _ARGUMENT.sub(lambda found: LABELS[found[1]], for_a_form(message))
    return _SUBJECT.sub(
        lambda found: found[0].removesuffix(found[1]) + others.get(found[1], found[1]), text
    )
