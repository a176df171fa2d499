"""The image of a cluster that names none."""

import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from rayjob_widgets.tracing import ignoring

IMAGE_VARIABLE = "RAYJOB_WIDGETS_IMAGE"


def default_image() -> str:
    """Returns the site's image, else codeflare-sdk's, which disconnected sites mirror."""
    tag = "2.52.1-py311-cu121" if sys.version_info < (3, 12) else "2.55.1-py312-cu128"
    chosen = os.environ.get(IMAGE_VARIABLE, "").strip()
    return chosen or _codeflares_image() or f"quay.io/modh/ray:{tag}"


def _codeflares_image() -> str | None:
    """Reads the image from one file of codeflare-sdk, since importing it all takes seconds."""
    with ignoring(OSError, ImportError, ValueError, LookupError):
        if (package := find_spec("codeflare_sdk")) and package.origin:
            path = Path(package.origin).parent / "common/utils/constants.py"
            images = runpy.run_path(str(path))["SUPPORTED_PYTHON_VERSIONS"]
            return str(images[f"{sys.version_info.major}.{sys.version_info.minor}"])
    return None
