import json
import sys
import tempfile
from pathlib import Path

from ray import train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def loop():
    rate = json.loads((Path(__file__).parent / "config.json").read_text())["rate"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"shard{train.get_context().get_world_rank()}").touch()
        train.report({"loss": rate * 2}, checkpoint=train.Checkpoint.from_directory(folder))


result = DataParallelTrainer(
    loop,
    scaling_config=train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD"),
    run_config=train.RunConfig(storage_path=tempfile.mkdtemp(dir=sys.argv[1])),
).fit()
shards = sorted(path.name for path in Path(result.checkpoint.path).glob("shard*"))
print("outcome:", result.metrics["loss"], shards)
