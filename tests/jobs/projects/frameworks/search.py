import json
import sys
import tempfile
from pathlib import Path

from ray import tune

CONFIG = Path("config.json").resolve()


def objective(point):
    tune.report({"loss": abs(point["rate"] - json.loads(CONFIG.read_text())["rate"])})


results = tune.Tuner(
    objective,
    param_space={"rate": tune.grid_search([0.1, 0.5])},
    run_config=tune.RunConfig(storage_path=tempfile.mkdtemp(dir=sys.argv[1])),
).fit()
print("outcome:", results.num_errors, results.get_best_result("loss", "min").config)
