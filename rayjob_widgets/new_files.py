"""Creates files in the notebook's folder, and overwrites none."""

import itertools
from pathlib import Path
from typing import IO


def create_file(stem: str, suffix: str) -> tuple[Path, IO[bytes]]:
    numbers = itertools.count(2)
    path = Path.cwd() / f"{stem}{suffix}"
    while True:
        try:
            return path, path.open("xb")
        except FileExistsError:
            path = path.with_name(f"{stem}-{next(numbers)}{suffix}")
