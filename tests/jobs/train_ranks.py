"""Ray Train as it comes: two ranks print and report eight epochs each."""

from pathlib import Path

import ray
from ray import train
from ray.train.torch import TorchTrainer


def loop():
    rank = train.get_context().get_world_rank()
    for epoch in range(8):
        metrics = {"epoch": epoch, "loss": (1 + rank) / (epoch + 3)}
        print(metrics)
        train.report(metrics)


ray.init()
result = TorchTrainer(
    loop,
    scaling_config=train.ScalingConfig(num_workers=2),
    run_config=train.RunConfig(storage_path=str(Path("results").resolve())),
).fit()
print(result)
print(ray.data.range(100).map_batches(lambda batch: batch).materialize().stats())
