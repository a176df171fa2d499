"""Uses a package that only the job's own environment has."""

from pathlib import Path

import ray


@ray.remote
def build():
    import rjwextra

    return rjwextra.BUILD, (Path(__file__).parent / "config.json").read_text().strip()


print("outcome:", *ray.get(build.remote()))
