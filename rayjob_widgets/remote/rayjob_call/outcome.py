"""Leaves a call's outcome in the job's output folder."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ..rayjob_runner.protocol import ENVELOPE, OUTPUT_VARIABLE
from . import ENVELOPE_VERSION


def output_path(name: str) -> Path:
    """Where to write an output: nowhere without a runner, or in any rank but the first."""
    folder = os.environ.get(OUTPUT_VARIABLE)
    is_further_rank = "GROUP_WORLD_SIZE" in os.environ and os.environ.get("RANK") != "0"
    if not folder or is_further_rank:
        return Path(os.devnull)
    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_envelope(**fields: Any) -> None:
    output_path(ENVELOPE).write_text(json.dumps({"version": ENVELOPE_VERSION, **fields}))
