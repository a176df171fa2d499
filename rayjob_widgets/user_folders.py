"""Where this package keeps a user's files."""

import os
from pathlib import Path

import platformdirs

_APPLICATION = "rayjob-widgets"


def cache_folder() -> Path:
    """Returns the folder for files that may be evicted."""
    named = os.environ.get("RAYJOB_WIDGETS_CACHE_DIR")
    return Path(named or platformdirs.user_cache_dir(_APPLICATION))


def data_folder() -> Path:
    """Returns the folder for files that stay until the user removes them."""
    named = os.environ.get("RAYJOB_WIDGETS_DATA_DIR")
    return Path(named or platformdirs.user_data_dir(_APPLICATION))
