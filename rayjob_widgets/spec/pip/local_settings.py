"""Reads this machine's own pip settings, to offer them for a job."""

import configparser
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.local_files import read_text
from rayjob_widgets.spec.pip.index import INDEX_VARIABLES

_logger = logging.getLogger(__name__)


def own_index_settings() -> dict[str, list[str]]:
    """The values for each index field, by pip's order of precedence."""
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda name: name.lower().replace("_", "-")  # type: ignore[method-assign, assignment]
    for path in _config_files():
        try:
            parser.read_string(read_text(path, "pip"))
        except (InvalidInputError, configparser.Error) as error:
            # The parser's message quotes the line, which may hold a password.
            _logger.debug("Skipped the pip settings in %s: %s", path, type(error).__name__)
    settings = {}
    for field, variable in INDEX_VARIABLES.items():
        option = variable.removeprefix("PIP_")
        in_files = (parser.get(section, option, fallback="") for section in ("install", "global"))
        words = (os.environ.get(variable) or next(filter(None, in_files), "")).split()
        # A cluster cannot see this machine's folders.
        if values := [word for word in words if not word.startswith(("file:", "/"))]:
            settings[field] = values
    return settings


def _config_files() -> Iterator[Path]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    shared = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    personal = [str(Path.home() / ".pip"), platformdirs.user_config_dir("pip")]
    has_named = named is not None and Path(named).is_file()
    for folder in [*shared, "/etc", *([] if has_named else personal), sys.prefix]:
        yield Path(folder, "pip.conf")
    if named:
        yield Path(named)
