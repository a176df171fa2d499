"""A script in a folder, with a module beside it. Whether a worker finds that depends on Ray."""

import sys
from pathlib import Path

import ray
import sibling


@ray.remote(max_retries=0)
def read():
    return (Path(__file__).parents[1] / "config.json").read_text().strip()


@ray.remote(max_retries=0)
def use_the_sibling():
    import sibling

    return sibling.NAME


ray.init(runtime_env={"py_modules": [sibling.__file__]} if "--send" in sys.argv else None)
print("outcome:", ray.get(read.remote()))
try:
    print("outcome:", ray.get(use_the_sibling.remote()))
except ModuleNotFoundError as error:
    print("outcome:", error.cause)
