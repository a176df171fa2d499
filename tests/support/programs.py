"""Programs that tests need and pip cannot supply."""

import os
import shutil
from pathlib import Path

import pytest


def missing(what, how):
    message = f"{what} is missing. {how}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def require(program, how):
    return shutil.which(program) or missing(program, how)


def find_chromium(playwright):
    names = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, filter(None, names))), None)
    bundled = playwright.chromium.executable_path
    return found or (bundled if Path(bundled).exists() else None)
