"""Six trials of Ray Tune, of which one fails. Each loss is `lr / step / 3`."""

from pathlib import Path

import ray
from ray import tune


def objective(config):
    for step in range(1, 9):
        if config["lr"] == 0.6 and step == 4:
            raise ValueError("diverged")
        tune.report({"loss": config["lr"] / step / 3})


ray.init()
tune.Tuner(
    objective,
    param_space={"lr": tune.grid_search([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]), "optimizer": "adam"},
    tune_config=tune.TuneConfig(metric="loss", mode="min", reuse_actors=True),
    run_config=tune.RunConfig(storage_path=str(Path("results").resolve())),
).fit()
